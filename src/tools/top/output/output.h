/* A sample's selected rows, for scripts and for reading at a glance. */
#ifndef VRK_TOOLS_TOP_OUTPUT_OUTPUT_H
#define VRK_TOOLS_TOP_OUTPUT_OUTPUT_H

#include "base/file.h"
#include "tools/top/sample.h"

#define VRK_TOP_FORMAT "vramkeep-top-1"

vrk_status vrk_write_plain(FILE *out, const vrk_sample *sample, bool is_coloured);
vrk_status vrk_write_json(FILE *out, const vrk_sample *sample);

/* Replaces the file in one step, as the node exporter needs. "-" is standard output. */
vrk_status vrk_write_prometheus(const char *path, const vrk_sample *sample);

/* Opens a log to append to, or "-". It refuses a file that holds anything else. */
vrk_status vrk_csv_open(const char *path, FILE **log);
vrk_status vrk_write_csv(FILE *log, const char *path, const vrk_sample *sample);

#endif
