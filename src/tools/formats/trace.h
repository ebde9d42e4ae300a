/* Recordings from and to text traces. */
#ifndef VRK_TOOLS_FORMATS_TRACE_H
#define VRK_TOOLS_FORMATS_TRACE_H

#include "format/trace.h"
#include "tools/formats/input.h"
#include "tools/recording/recording.h"

vrk_status vrk_read_trace(const vrk_input *input, int device, vrk_recording *recording);
vrk_status vrk_write_as_trace(const vrk_recording *recording, FILE *out);

#endif
