/* A recording in memory: what a program asked of its allocator, in order. */
#ifndef VRK_ANALYSIS_RECORDING_H
#define VRK_ANALYSIS_RECORDING_H

#include "base/error.h"

#define VRK_RECORDING_MAX_STEPS ((size_t)200000000)

typedef enum vrk_step_kind {
    VRK_STEP_ALLOC,
    VRK_STEP_FREE
} vrk_step_kind;

typedef struct vrk_step {
    size_t size;     /* of an allocation */
    uint32_t slot;   /* names the allocation; it may be used again after the free */
    uint32_t stream; /* numbered from 0, which is the default stream */
    vrk_step_kind kind;
} vrk_step;

/* Start it zeroed. A reader makes sure that each free has a live allocation. */
typedef struct vrk_recording {
    vrk_step *steps;
    size_t step_count;
    size_t step_capacity;
    uint32_t slot_count;
    uint32_t stream_count;
} vrk_recording;

/* Reads the file, or standard input for "-". After a failure there is nothing to destroy. */
vrk_status vrk_recording_load(const char *path, vrk_recording *recording);

vrk_status vrk_recording_append(vrk_recording *recording, vrk_step step);
void vrk_recording_destroy(vrk_recording *recording);

#endif
