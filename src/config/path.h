/* File names in a settings string. They may hold the very spaces, commas and quotes that the
 * parser forgives elsewhere, so they are found and quoted before the rest is cleaned. */
#ifndef VRK_CONFIG_PATH_H
#define VRK_CONFIG_PATH_H

#include <stdbool.h>
#include <stddef.h>

/* Whether these bytes end with the key of a file name, and its colon or equals sign. */
bool vrk_path_is_due(const char *clean, size_t length);

/* Reads the name at `*text` and moves past it. It writes the name in double quotes, with no
 * terminator, and gives the bytes written: at most two more than twice those read. */
size_t vrk_path_quote(const char **text, char *quoted);

/* The length of such a name, quotes included. */
size_t vrk_path_quoted_length(const char *quoted);

#endif
