#include "config/pairs.h"

#include "config/path.h"
#include "config/setting_table.h"

#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n"
#define SEPARATORS SPACES ",;"

/* What shells, word processors and web pages leave in a pasted string. */
static const struct {
    const char *found;
    char meant; /* 0 to drop it */
} debris[] = {
    {"\"", 0},     {"'", 0},        {"`", 0},        {"\u2018", 0},   {"\u2019", 0},
    {"\u201c", 0}, {"\u201d", 0},   {"\ufeff", 0},   {"\u200b", 0},   {"\\\n", ' '},
    {"\\\"", 0},   {"\u00a0", ' '}, {"\uff0c", ','}, {"\uff1a", ':'}, {"\uff1b", ';'},
};

static const char *skip_assignment(const char *text)
{
    static const char suffix[] = "ALLOC_CONF";
    const char *name_end = strcasestr(text, suffix);
    if (!name_end) {
        return text;
    }
    /* Only a command and a name may come before: "export ", "$env:", "os.environ[". */
    if (strcspn(text, "=,;\"") < (size_t)(name_end - text)) {
        return text;
    }
    name_end += strlen(suffix);
    return name_end + strspn(name_end, SPACES "]=:");
}

void vrk_pairs_clean(const char *text, char clean[VRK_CLEAN_CAPACITY])
{
    size_t length = 0;
    while (*text) {
        if (vrk_path_is_due(clean, length)) {
            length += vrk_path_quote(&text, clean + length);
            continue;
        }
        size_t i = 0;
        while (i < VRK_COUNT(debris) &&
               strncmp(text, debris[i].found, strlen(debris[i].found)) != 0) {
            i++;
        }
        if (i == VRK_COUNT(debris)) {
            clean[length++] = *text++;
            continue;
        }
        text += strlen(debris[i].found);
        if (debris[i].meant) {
            clean[length++] = debris[i].meant;
        }
    }
    while (length > 0 && strchr(SPACES, clean[length - 1])) {
        length--;
    }
    clean[length] = '\0';
    const char *start = skip_assignment(clean);
    start += strspn(start, SPACES);
    memmove(clean, start, strlen(start) + 1);
}

static bool is_unit(const char *word, size_t length)
{
    char spelled[8] = "1";
    size_t bytes;
    if (length == 0 || length > sizeof spelled - 2 || vrk_is_digit(word[0])) {
        return false;
    }
    memcpy(spelled + 1, word, length);
    return word[0] == '%' || vrk_parse_size(spelled, 1, &bytes);
}

static size_t value_length(const char *value)
{
    if (value[0] == '"') {
        return vrk_path_quoted_length(value);
    }
    if (value[0] == '[') {
        size_t inside = strcspn(value, "]");
        return inside + (value[inside] == ']');
    }
    size_t length = strcspn(value, SEPARATORS);
    /* No key starts with a digit, so "0,6" and "1 024" are each one value. */
    while (length > 0 && vrk_is_digit(value[length - 1]) && value[length] &&
           vrk_is_digit(value[length + 1])) {
        length += 1 + strcspn(value + length + 1, SEPARATORS);
    }
    size_t gap = strspn(value + length, " \t");
    size_t word = strcspn(value + length + gap, SEPARATORS);
    return is_unit(value + length + gap, word) ? length + gap + word : length;
}

bool vrk_pairs_next(const char **text, vrk_pair *pair)
{
    const char *at = *text + strspn(*text, SEPARATORS);
    if (!*at) {
        return false;
    }
    pair->key = at;
    pair->key_length = strcspn(at, SEPARATORS ":=");
    at += pair->key_length;

    const char *sign = at + strspn(at, SPACES);
    const char *number = at + strspn(at, SEPARATORS);
    if (*sign == ':' || *sign == '=') {
        pair->value = sign + 1 + strspn(sign + 1, SPACES);
        pair->value_length = value_length(pair->value);
    } else if (vrk_is_digit(*number)) {
        pair->value = number;
        pair->value_length = value_length(number);
    } else {
        pair->value = at;
        pair->value_length = 0;
    }
    *text = pair->value + pair->value_length;
    return true;
}
