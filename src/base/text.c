#include "base/text.h"

#include "base/size.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

void vrk_append(char *buffer, size_t capacity, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer + used, capacity - used, format, arguments);
    va_end(arguments);
}

size_t vrk_printable_length(const char *text, size_t available)
{
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80) {
        return bytes[0] >= 0x20 && bytes[0] != 0x7f;
    }
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4 || length > available) {
        return 0;
    }
    unsigned point = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    static const unsigned lowest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
    return point >= lowest[length] && point <= 0x10ffff && !is_surrogate ? length : 0;
}

vrk_shown_text vrk_show(const char *text, size_t length)
{
    vrk_shown_text out;
    size_t used = 0;
    size_t at = 0;
    while (at < length && used + sizeof "\\xNN..." <= sizeof out.text) {
        size_t printable = vrk_printable_length(text + at, length - at);
        if (printable == 1) {
            out.text[used++] = text[at++];
        } else if (printable) {
            memcpy(out.text + used, text + at, printable);
            used += printable;
            at += printable;
        } else {
            used += (size_t)snprintf(out.text + used, 5, "\\x%02x", (unsigned char)text[at++]);
        }
    }
    stpcpy(out.text + used, at < length ? "..." : "");
    return out;
}

size_t vrk_edit_distance(const char *a, const char *b)
{
    enum {
        LONGEST = 63
    };
    size_t a_length = strnlen(a, LONGEST);
    size_t b_length = strnlen(b, LONGEST);
    size_t row[LONGEST + 1] = {0};
    for (size_t j = 0; j <= b_length; j++) {
        row[j] = j;
    }
    for (size_t i = 0; i < a_length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b_length; j++) {
            size_t replaced = diagonal + (strncasecmp(a + i, b + j, 1) != 0);
            diagonal = row[j + 1];
            row[j + 1] = vrk_min(replaced, vrk_min(row[j], row[j + 1]) + 1);
        }
    }
    return row[b_length];
}
