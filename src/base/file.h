/* Files that the library writes: their names, and writing them without harm to the program. */
#ifndef VRK_BASE_FILE_H
#define VRK_BASE_FILE_H

#include "base/descriptor.h"
#include "base/error.h"

#include <limits.h>
#include <stdio.h>

/* Expands a leading ~/, and %p (process id), %r (rank), %h (host) and %%. */
vrk_status vrk_expand_path(const char *pattern, char path[PATH_MAX]);

/* Says that `path` could not be written, for the reason in errno, and gives VRK_ERROR_IO. */
vrk_status vrk_fail_to_write(const char *path);

/* Fails if anything written to `out` was lost. `path` names it, unless it is standard output. */
vrk_status vrk_flush(FILE *out, const char *path);

/* A file that takes its name only once it is whole. It must not move while it is open. */
typedef struct vrk_output {
    FILE *stream;
    vrk_descriptor file;
    int error;
    const char *path;
    char draft[PATH_MAX + 32]; /* empty for a device, pipe or link, which is written directly */
} vrk_output;

/* A file that it replaces must be writable, and passes on its permissions. A named pipe with no
 * reader is a failure, unless it `waits`. */
vrk_status vrk_output_open(vrk_output *output, const char *path, bool waits);

/* Keeps the file if `status` is VRK_OK and all was written, and gives the outcome. */
vrk_status vrk_output_close(vrk_output *output, vrk_status status);

#endif
