/* Recordings from the CSV of RMM's logging adaptor. */
#ifndef VRK_TOOLS_FORMATS_RMM_LOG_H
#define VRK_TOOLS_FORMATS_RMM_LOG_H

#include "tools/formats/input.h"
#include "tools/recording/recording.h"

bool vrk_is_rmm_log(const char *head);
vrk_status vrk_read_rmm_log(const vrk_input *input, int device, vrk_recording *recording);

#endif
