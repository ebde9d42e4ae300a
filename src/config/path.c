#include "config/path.h"

#include "base/text.h"
#include "config/setting_table.h"

#include <string.h>
#include <strings.h>

#define BLANKS " \t"
#define SEPARATORS BLANKS "\r\n,;"
#define KEY_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-"

static const struct quote {
    const char *open;
    const char *close;
} quotes[] = {{"\\\"", "\\\""}, {"\"", "\""},         {"'", "'"},
              {"`", "`"},       {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

static bool spells_key(const char *word, size_t length, const char *key)
{
    for (size_t i = 0; i < length; i++) {
        if (strncasecmp(word[i] == '-' ? "_" : word + i, key + i, 1) != 0) {
            return false;
        }
    }
    return !key[length];
}

bool vrk_path_is_due(const char *clean, size_t length)
{
    if (length == 0 || (clean[length - 1] != ':' && clean[length - 1] != '=')) {
        return false;
    }
    do {
        length--;
    } while (length > 0 && strchr(BLANKS, clean[length - 1]));
    for (size_t i = 0; i < VRK_SETTING_COUNT; i++) {
        const vrk_setting *setting = &vrk_setting_table[i];
        size_t key_length = strlen(setting->key);
        if (setting->type == &vrk_path_type && key_length <= length &&
            spells_key(clean + length - key_length, key_length, setting->key)) {
            return true;
        }
    }
    return false;
}

static const struct quote *quote_at(const char *text)
{
    for (size_t i = 0; i < VRK_COUNT(quotes); i++) {
        if (starts_with(text, quotes[i].open)) {
            return &quotes[i];
        }
    }
    return NULL;
}

/* Whether the separator at `text` leads to another pair, and is not just part of a name such as
 * "my runs/lr=0.1,bs=32/a.trace". */
static bool leads_to_pair(const char *text)
{
    size_t gap = strspn(text, SEPARATORS "\"'");
    const char *word = text + gap;
    size_t length = strspn(word, KEY_LETTERS);
    length += length ? strspn(word + length, KEY_LETTERS "0123456789") : 0;
    const char *sign = word + length + strspn(word + length, BLANKS "\"'");
    bool is_known = false;
    for (size_t i = 0; i < VRK_SETTING_COUNT; i++) {
        size_t dashes = strspn(word, "-");
        is_known |= spells_key(word + dashes, length - dashes, vrk_setting_table[i].key);
    }
    if (*sign == ':' || *sign == '=') {
        return length > 0 && (is_known || *sign == ':' || !strchr(sign, '/'));
    }
    return is_known && strcspn(text, ",;") < gap && strchr(SEPARATORS, word[length]);
}

/* Drops what closes the whole string, and belongs to no name. */
static size_t without_tail(const char *text, size_t length)
{
    for (size_t before = 0; before != length;) {
        before = length;
        length -= length > 0 && strchr(SEPARATORS "\\", text[length - 1]);
        for (size_t i = 0; i < VRK_COUNT(quotes); i++) {
            size_t size = strlen(quotes[i].close);
            length -=
                size <= length && starts_with(text + length - size, quotes[i].close) ? size : 0;
        }
    }
    return length;
}

static size_t bare_length(const char *text)
{
    size_t length = 0;
    while (!strchr("\r\n", text[length]) && !starts_with(text + length, "\uff0c") &&
           !starts_with(text + length, "\uff1b") &&
           !(strchr(SEPARATORS, text[length]) && leads_to_pair(text + length))) {
        length++;
    }
    return without_tail(text, length);
}

/* A closing quote that is doubled, or in the middle of a word, is part of the name. */
static const char *find_close(const char *text, const char *close)
{
    size_t size = strlen(close);
    const char *last = NULL;
    for (const char *at = strstr(text, close); at; at = strstr(at + size, close)) {
        last = at;
        if (starts_with(at + size, close)) {
            at += size;
        } else if (strchr(SEPARATORS, at[size])) {
            break;
        }
    }
    return last;
}

size_t vrk_path_quote(const char **text, char *quoted)
{
    const char *at = *text + strspn(*text, BLANKS);
    const struct quote *quote = quote_at(at);
    at += quote ? strlen(quote->open) : 0;
    const char *close = quote ? find_close(at, quote->close) : NULL;
    const char *end = close ? close : at + bare_length(at);
    *text = close ? close + strlen(quote->close) : end;

    size_t length = 0;
    quoted[length++] = '"';
    for (; at < end; at++) {
        if (*at == '"') {
            quoted[length++] = '"';
        }
        quoted[length++] = *at;
        at += close && *at == *quote->close && !quote->close[1] && at[1] == *at;
    }
    quoted[length++] = '"';
    return length;
}

size_t vrk_path_quoted_length(const char *quoted)
{
    size_t length = 0;
    while (quoted[length] == '"') {
        length += 1 + strcspn(quoted + length + 1, "\"");
        length += quoted[length] == '"';
    }
    return length;
}

static bool read_path(const vrk_setting *setting, const char *text, void *value)
{
    (void)setting;
    vrk_path *path = value;
    *path = (vrk_path){""};
    bool is_quoted = text[0] == '"';
    size_t length = 0;
    for (const char *at = text + is_quoted; *at && at[is_quoted]; at += *at == '"' ? 2 : 1) {
        if (length + 1 == sizeof path->text) {
            return false;
        }
        path->text[length++] = *at;
    }
    if (vrk_is_one_of(path->text, "none off false no 0 default")) {
        *path = (vrk_path){""};
    }
    return length > 0 && !vrk_is_one_of(path->text, "true yes on 1");
}

static void advise_path(const vrk_setting *setting, const char *text, vrk_value_advice *advice)
{
    (void)text;
    vrk_append(advice->allowed, sizeof advice->allowed,
               "a file name of at most %d bytes, or \"none\"", VRK_PATH_MAX - 1);
    bool is_trace = setting->offset == offsetof(vrk_settings, record_file);
    vrk_append(advice->example, sizeof advice->example, "%s",
               is_trace ? "run-%p.trace" : "oom-%p.pickle");
}

static void emit_path(const vrk_setting *setting, const void *value, vrk_emitter *emitter)
{
    const vrk_path *path = value;
    if (path->text[0]) {
        vrk_emit_text(emitter, setting->key, setting->key, path->text);
    } else {
        vrk_emit_null(emitter, setting->key, setting->key, "none");
    }
}

const vrk_value_type vrk_path_type = {read_path, advise_path, emit_path};
