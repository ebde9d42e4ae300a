#include "base/emitter.h"

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

enum {
    LABEL_WIDTH = 32,
    CELL_WIDTH = 12,
    INDENT_WIDTH = 2
};

static bool is_json(const vrk_emitter *emitter)
{
    return emitter->format == VRK_FORMAT_JSON;
}

static void write_json_string(FILE *out, const char *text)
{
    fputc('"', out);
    for (size_t left = strlen(text), length; left; text += length, left -= length) {
        length = vrk_printable_length(text, left);
        if (length == 0) {
            fprintf(out, "\\u%04x", (unsigned char)*text);
            length = 1;
            continue;
        }
        if (*text == '"' || *text == '\\') {
            fputc('\\', out);
        }
        fwrite(text, 1, length, out);
    }
    fputc('"', out);
}

static void start_json_member(vrk_emitter *emitter, const char *key)
{
    struct vrk_emitter_level *level = &emitter->levels[emitter->depth];
    if (level->shape == VRK_EMIT_ROW) {
        fputs(level->has_members ? ", " : "", emitter->out);
    } else {
        fprintf(emitter->out, "%s\n%*s", level->has_members ? "," : "",
                (emitter->depth + 1) * INDENT_WIDTH, "");
    }
    level->has_members = true;
    if (level->shape != VRK_EMIT_LIST) {
        write_json_string(emitter->out, key);
        fputs(": ", emitter->out);
    }
}

static void write_label(const vrk_emitter *emitter, const char *label, bool padded)
{
    int indent = emitter->indent * INDENT_WIDTH;
    fprintf(emitter->out, "%*s%-*s", indent, "", padded ? LABEL_WIDTH - indent : 0,
            vrk_show(label, strlen(label)).text);
}

static void emit_value(vrk_emitter *emitter, const char *key, const char *label, const char *json,
                       const char *shown)
{
    if (is_json(emitter)) {
        start_json_member(emitter, key);
        fputs(json, emitter->out);
    } else if (label && emitter->levels[emitter->depth].shape == VRK_EMIT_ROW) {
        fprintf(emitter->out, " %*s", CELL_WIDTH, shown);
    } else if (label) {
        write_label(emitter, label, true);
        fprintf(emitter->out, " %*s\n", CELL_WIDTH, shown);
    }
}

static void open_level(vrk_emitter *emitter, const char *key, const char *label,
                       struct vrk_emitter_level level)
{
    if (is_json(emitter)) {
        start_json_member(emitter, key);
        fputc(level.shape == VRK_EMIT_LIST ? '[' : '{', emitter->out);
    } else if (level.shape == VRK_EMIT_ROW) {
        write_label(emitter, label ? label : "", true);
    } else if (label) {
        write_label(emitter, label, false);
        fputc('\n', emitter->out);
        level.indents = true;
        emitter->indent++;
    }
    emitter->levels[++emitter->depth] = level;
}

void vrk_emit_object(vrk_emitter *emitter, const char *key, const char *label)
{
    open_level(emitter, key, label, (struct vrk_emitter_level){.shape = VRK_EMIT_OBJECT});
}

void vrk_emit_list(vrk_emitter *emitter, const char *key, const char *label)
{
    open_level(emitter, key, label, (struct vrk_emitter_level){.shape = VRK_EMIT_LIST});
}

void vrk_emit_row(vrk_emitter *emitter, const char *key, const char *label)
{
    open_level(emitter, key, label, (struct vrk_emitter_level){.shape = VRK_EMIT_ROW});
}

void vrk_emit_end(vrk_emitter *emitter)
{
    struct vrk_emitter_level level = emitter->levels[emitter->depth];
    if (is_json(emitter)) {
        if (level.has_members && level.shape != VRK_EMIT_ROW) {
            fprintf(emitter->out, "\n%*s", emitter->depth * INDENT_WIDTH, "");
        }
        fputc(level.shape == VRK_EMIT_LIST ? ']' : '}', emitter->out);
    } else if (level.shape == VRK_EMIT_ROW) {
        fputc('\n', emitter->out);
    }
    emitter->indent -= level.indents;
    emitter->depth--;
}

vrk_emitter vrk_emit_start(FILE *out, vrk_format format)
{
    vrk_emitter emitter = {.out = out, .format = format};
    if (is_json(&emitter)) {
        fputc('{', out);
    }
    return emitter;
}

vrk_status vrk_emit_finish(vrk_emitter *emitter)
{
    vrk_emit_end(emitter);
    if (is_json(emitter)) {
        fputc('\n', emitter->out);
    }
    if (fflush(emitter->out) != 0 || ferror(emitter->out)) {
        return vrk_fail(VRK_ERROR_IO, "cannot write the output: %s", strerror(errno));
    }
    return VRK_OK;
}

void vrk_emit_count(vrk_emitter *emitter, const char *key, const char *label, int64_t value)
{
    vrk_number_text number;
    snprintf(number.text, sizeof number.text, "%" PRId64, value);
    emit_value(emitter, key, label, number.text, number.text);
}

void vrk_emit_bytes(vrk_emitter *emitter, const char *key, const char *label, size_t value)
{
    vrk_number_text number;
    snprintf(number.text, sizeof number.text, "%zu", value);
    emit_value(emitter, key, label, number.text, vrk_bytes(value).text);
}

void vrk_emit_real(vrk_emitter *emitter, const char *key, const char *label, double value,
                   int decimals)
{
    vrk_number_text number = vrk_decimal(value, decimals);
    emit_value(emitter, key, label, isfinite(value) ? number.text : "null", number.text);
}

void vrk_emit_bool(vrk_emitter *emitter, const char *key, const char *label, bool value)
{
    emit_value(emitter, key, label, value ? "true" : "false", value ? "True" : "False");
}

void vrk_emit_text(vrk_emitter *emitter, const char *key, const char *label, const char *value)
{
    emit_value(emitter, key, label, "", vrk_show(value, strlen(value)).text);
    if (is_json(emitter)) {
        write_json_string(emitter->out, value);
    }
}

void vrk_emit_null(vrk_emitter *emitter, const char *key, const char *label, const char *word)
{
    emit_value(emitter, key, label, "null", word);
}

void vrk_emit_note(vrk_emitter *emitter, const char *format, ...)
{
    if (is_json(emitter)) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    vfprintf(emitter->out, format, arguments);
    va_end(arguments);
    fputc('\n', emitter->out);
}

void vrk_emit_columns(vrk_emitter *emitter, const char *label, const char *const *titles)
{
    if (is_json(emitter)) {
        return;
    }
    vrk_emit_row(emitter, NULL, label);
    for (; *titles; titles++) {
        vrk_emit_text(emitter, NULL, "", *titles);
    }
    vrk_emit_end(emitter);
}
