/* The text format of a recording, as docs/formats.md describes it. */
#ifndef VRK_TOOLS_FORMATS_TRACE_H
#define VRK_TOOLS_FORMATS_TRACE_H

#include "tools/recording/recording.h"

#define VRK_TRACE_VERSION_LINE "# vramkeep-trace "

enum {
    VRK_TRACE_VERSION = 1,
    VRK_TRACE_MAX_LINE = 4096,
    VRK_TRACE_MAX_IDLE_LINES = 1000000 /* in a row, with no event */
};

/* For vrk_recording_read(). */
vrk_status vrk_trace_read(const vrk_input *input, int device, vrk_recording *recording);

void vrk_trace_write(const vrk_recording *recording, FILE *out);

#endif
