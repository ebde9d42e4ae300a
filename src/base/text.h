/* Building messages, and showing other people's text safely. */
#ifndef VRK_BASE_TEXT_H
#define VRK_BASE_TEXT_H

#include "base/attributes.h"

/* Appends to the string in `buffer`, and drops what does not fit. */
VRK_PRINTF(3, 4) void vrk_append(char *buffer, size_t capacity, const char *format, ...);

/* The length of the UTF-8 character at `text`, or 0 if it is malformed or a control. */
size_t vrk_printable_length(const char *text, size_t available);

typedef struct vrk_shown_text {
    char text[640];
} vrk_shown_text;

/* The text with controls and stray bytes as \xNN, and cut short with "..." if it is long. */
vrk_shown_text vrk_show(const char *text, size_t length);

/* The edits that turn one word into the other, ignoring case. Only 63 bytes of each count. */
size_t vrk_edit_distance(const char *a, const char *b);

#endif
