/* Gathers warnings, to be shown with the result that they qualify. */
#ifndef VRK_TOOLS_RECORDING_WARNINGS_H
#define VRK_TOOLS_RECORDING_WARNINGS_H

#include "base/emitter.h"
#include "base/error.h"

/* Start it zeroed. */
typedef struct vrk_warnings {
    size_t count;
    char texts[16][VRK_MESSAGE_MAX];
} vrk_warnings;

vrk_warner vrk_warnings_warner(vrk_warnings *warnings);

/* A list under "warnings", or a line each for people. */
void vrk_warnings_emit(const vrk_warnings *warnings, vrk_emitter *emitter);

#endif
