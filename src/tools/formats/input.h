/* A user's file as a stream of bytes, unzipped if need be, and what its first bytes say it is. */
#ifndef VRK_TOOLS_FORMATS_INPUT_H
#define VRK_TOOLS_FORMATS_INPUT_H

#include "base/error.h"
#include "base/text.h"

#include <stdio.h>

#define VRK_BOM "\xef\xbb\xbf"

#define vrk_refuse(...) vrk_fail(VRK_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

typedef enum vrk_input_format {
    VRK_INPUT_TRACE,
    VRK_INPUT_PICKLE,
    VRK_INPUT_JSON,
    VRK_INPUT_MONITOR_LOG
} vrk_input_format;

typedef struct vrk_input {
    FILE *bytes; /* past any byte order mark */
    vrk_input_format format;
    size_t least_size; /* of the file on disk; 0 for a pipe */
    vrk_shown_text name;
    struct vrk_input_source *source;
} vrk_input;

/* Opens the file, or standard input for "-". After a failure there is nothing to close. */
vrk_status vrk_input_open(const char *path, vrk_input *input);

/* The same for an open file, which the input owns from here on. */
vrk_status vrk_input_adopt(FILE *file, const char *name, vrk_input *input);

/* Gives a reader's `status`. If the bytes themselves could not be had, that is the failure,
 * whatever the reader made of their early end. */
vrk_status vrk_input_close(vrk_input *input, vrk_status status);

#endif
