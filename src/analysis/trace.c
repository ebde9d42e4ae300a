#include "analysis/trace.h"

#include "analysis/id_map.h"
#include "base/text.h"
#include "pool/sizes.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t"
#define BOM "\xef\xbb\xbf"
#define VERSION_LINE "# vramkeep-trace "
#define refuse(...) vrk_fail(VRK_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

enum {
    MOST_FIELDS = 4
};

typedef struct reader {
    FILE *in;
    vrk_recording *recording;
    size_t line_number;
    char line[VRK_TRACE_MAX_LINE + 1];
    vrk_id_map ids;
    vrk_id_map streams;
    bool *is_live; /* by slot */
    size_t live_capacity;
} reader;

/* A line ends with LF, CRLF or CR. `*has_line` is false at the end of the file. */
static vrk_status read_line(reader *r, bool *has_line)
{
    size_t length = 0;
    int c;
    r->line_number++;
    while ((c = getc_unlocked(r->in)) != EOF && c != '\n' && c != '\r') {
        if (c == '\0') {
            return refuse("this is not a text trace; if it is UTF-16, save it as UTF-8");
        }
        if (length == VRK_TRACE_MAX_LINE) {
            return refuse("the line is longer than the limit of %d bytes", VRK_TRACE_MAX_LINE);
        }
        r->line[length++] = (char)c;
    }
    if (c == '\r' && (c = getc_unlocked(r->in)) != '\n') {
        ungetc(c, r->in);
        c = '\r';
    }
    r->line[length] = '\0';
    *has_line = c != EOF || length > 0;
    return ferror(r->in) ? vrk_fail(VRK_ERROR_IO, "%s", strerror(errno)) : VRK_OK;
}

static vrk_status read_number(const char *text, const char *what, uint64_t *number)
{
    bool is_hex = text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
    char *end;
    errno = 0;
    *number = strtoull(text, &end, is_hex ? 16 : 10);
    if (text[0] < '0' || text[0] > '9' || *end || errno) {
        return refuse("%s must be a whole number from 0 to 2^64-1, not \"%s\"", what,
                      vrk_show(text, strlen(text)).text);
    }
    return VRK_OK;
}

static vrk_status make_room_for_slot(reader *r, uint32_t slot)
{
    if (slot < r->live_capacity) {
        return VRK_OK;
    }
    size_t capacity = 2 * ((size_t)slot + 1);
    bool *is_live = realloc(r->is_live, capacity);
    if (!is_live) {
        return vrk_fail_host_memory();
    }
    memset(is_live + r->live_capacity, 0, capacity - r->live_capacity);
    r->is_live = is_live;
    r->live_capacity = capacity;
    return VRK_OK;
}

static vrk_status read_alloc(reader *r, char *const *fields, size_t count)
{
    if (count != 3 && count != 4) {
        return refuse("an allocation is \"a ID BYTES STREAM\"");
    }
    uint64_t id;
    uint64_t size;
    uint64_t stream = 0;
    VRK_TRY(read_number(fields[1], "ID", &id));
    VRK_TRY(read_number(fields[2], "BYTES", &size));
    if (count == 4) {
        VRK_TRY(read_number(fields[3], "STREAM", &stream));
    }
    vrk_step step = {.kind = VRK_STEP_ALLOC, .size = size};
    VRK_TRY(vrk_id_map_number(&r->streams, stream, &step.stream));
    if (step.stream >= VRK_TRACE_MAX_STREAMS) {
        return refuse("a trace may have at most %d streams", VRK_TRACE_MAX_STREAMS);
    }
    VRK_TRY(vrk_id_map_number(&r->ids, id, &step.slot));
    VRK_TRY(make_room_for_slot(r, step.slot));
    if (r->is_live[step.slot]) {
        return refuse("ID %" PRIu64 " is allocated again before its free", id);
    }
    r->is_live[step.slot] = true;
    return vrk_recording_append(r->recording, step);
}

static vrk_status read_free(reader *r, char *const *fields, size_t count)
{
    if (count != 2) {
        return refuse("a free is \"f ID\"");
    }
    uint64_t id;
    vrk_step step = {.kind = VRK_STEP_FREE};
    VRK_TRY(read_number(fields[1], "ID", &id));
    bool is_known = vrk_id_map_find(&r->ids, id, &step.slot);
    if (!is_known || !r->is_live[step.slot]) {
        return refuse("ID %" PRIu64 " is freed, but %s", id,
                      is_known ? "was freed already" : "was never allocated");
    }
    r->is_live[step.slot] = false;
    return vrk_recording_append(r->recording, step);
}

static vrk_status parse_line(reader *r, char *line)
{
    if (!strncmp(line, BOM, strlen(BOM))) {
        line += strlen(BOM);
    }
    if (!strncmp(line, VERSION_LINE, strlen(VERSION_LINE)) &&
        strtoul(line + strlen(VERSION_LINE), NULL, 10) > VRK_TRACE_VERSION) {
        return refuse("this trace is of a later version than %d: it needs a newer vramkeep",
                      VRK_TRACE_VERSION);
    }
    line[strcspn(line, "#")] = '\0';
    char *fields[MOST_FIELDS + 1];
    size_t count = 0;
    char *rest;
    for (char *field = strtok_r(line, BLANKS, &rest); field && count <= MOST_FIELDS;
         field = strtok_r(NULL, BLANKS, &rest)) {
        fields[count++] = field;
    }
    if (count == 0) {
        return VRK_OK;
    }
    if (!strcasecmp(fields[0], "a")) {
        return read_alloc(r, fields, count);
    }
    if (!strcasecmp(fields[0], "f")) {
        return read_free(r, fields, count);
    }
    return refuse("\"%s\" is no event: a line is \"a ID BYTES STREAM\", \"f ID\" or a # comment",
                  vrk_show(fields[0], vrk_min(strlen(fields[0]), 40)).text);
}

static vrk_status read_lines(reader *r)
{
    uint32_t default_stream;
    VRK_TRY(vrk_id_map_number(&r->streams, 0, &default_stream));
    for (;;) {
        bool has_line;
        VRK_TRY(read_line(r, &has_line));
        if (!has_line) {
            return VRK_OK;
        }
        VRK_TRY(parse_line(r, r->line));
    }
}

vrk_status vrk_trace_read(FILE *in, const char *name, vrk_recording *recording)
{
    *recording = (vrk_recording){0};
    reader r = {.in = in, .recording = recording};
    vrk_status status = read_lines(&r);
    vrk_id_map_destroy(&r.ids);
    vrk_id_map_destroy(&r.streams);
    free(r.is_live);
    if (status == VRK_OK) {
        return VRK_OK;
    }
    vrk_recording_destroy(recording);
    if (status == VRK_ERROR_IO) {
        return vrk_fail(status, "cannot read %s: %s", name, vrk_error_draft());
    }
    return vrk_fail(status, "%s, line %zu: %s", name, r.line_number, vrk_error_draft());
}
