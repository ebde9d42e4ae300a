/* The text format of a recording, as docs/traces.md describes it. */
#ifndef VRK_ANALYSIS_TRACE_H
#define VRK_ANALYSIS_TRACE_H

#include "analysis/recording.h"

#include <stdio.h>

enum {
    VRK_TRACE_VERSION = 1,
    VRK_TRACE_MAX_LINE = 4096,
    VRK_TRACE_MAX_STREAMS = 4096
};

/* `name` starts each message. After a failure there is nothing to destroy. */
vrk_status vrk_trace_read(FILE *in, const char *name, vrk_recording *recording);

#endif
