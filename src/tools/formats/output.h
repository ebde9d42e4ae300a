/* A command's output file, which a failure or Ctrl-C leaves as it was. */
#ifndef VRK_TOOLS_FORMATS_OUTPUT_H
#define VRK_TOOLS_FORMATS_OUTPUT_H

#include "base/error.h"

#include <stdio.h>

typedef vrk_status (*vrk_output_writer)(const void *subject, FILE *out);

/* A name that ends in .gz is gzipped, and "-" is standard output. */
vrk_status vrk_output_write(const char *path, vrk_output_writer write, const void *subject);

/* Whether the name, less any .gz, ends in `extension`, in any case. */
bool vrk_has_extension(const char *path, const char *extension);

/* Fails if writing `path` would replace the file at `source`. */
vrk_status vrk_output_spare(const char *path, const char *source);

#endif
