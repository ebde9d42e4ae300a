/* A user's file as a stream of bytes, unzipped if need be. */
#ifndef VRK_TOOLS_FORMATS_INPUT_H
#define VRK_TOOLS_FORMATS_INPUT_H

#include "base/error.h"
#include "base/text.h"

#include <stdio.h>

#define VRK_BOM "\xef\xbb\xbf"

typedef struct vrk_input {
    FILE *bytes;       /* past any byte order mark */
    const char *head;  /* its first 64 KiB, as a string */
    size_t least_size; /* of the file on disk; 0 for a pipe */
    vrk_shown_text name;
    struct vrk_input_source *source;
} vrk_input;

/* Opens the file, or standard input for "-". After a failure there is nothing to close. */
vrk_status vrk_input_open(const char *path, vrk_input *input);

/* The same for an open file, which the input owns from here on. */
vrk_status vrk_input_adopt(FILE *file, const char *name, vrk_input *input);

/* Goes back to the start, even of a pipe. False once more than the head has been read. */
bool vrk_input_restart(vrk_input *input);

/* Gives a reader's `status`. If the bytes themselves could not be had, that is the failure,
 * whatever the reader made of their early end. */
vrk_status vrk_input_close(vrk_input *input, vrk_status status);

#endif
