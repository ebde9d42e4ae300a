/* A request that failed in a recording, and who had the device at that moment. */
#ifndef VRK_TOOLS_REPLAY_FAILURE_H
#define VRK_TOOLS_REPLAY_FAILURE_H

#include "diagnose/oom.h"
#include "tools/replay/replay.h"

typedef struct vrk_failure {
    size_t requested;
    size_t needed; /* the new memory that would have served it */
    size_t allocated;
    size_t reserved;
    size_t device_free; /* it may be VRK_UNKNOWN_BYTES */
    size_t graph_idle;  /* held by graphs, and not allocated */
    size_t outside;     /* 0 if unknown */
    vrk_oom_finding finding;
} vrk_failure;

/* All but `outside` and `finding`. `reserved` is 0 unless the recording tells it. */
vrk_failure vrk_failure_at(const vrk_recording *recording, const vrk_note *note,
                           const vrk_settings *settings);

/* Adds those two, by the library's own rule. The settings give the device and its limits. */
void vrk_failure_find_cause(vrk_failure *failure, const vrk_settings *settings);

typedef struct vrk_graph_figures {
    size_t pools;
    size_t peak_bytes; /* that they held together */
    size_t idle_bytes; /* at the end */
} vrk_graph_figures;

/* Up to that note, or with NULL of all the recording. */
vrk_graph_figures vrk_graphs_until(const vrk_recording *recording, const vrk_note *end);

/* The idle bytes again, for each of these pools. */
void vrk_graphs_idle_in(const vrk_recording *recording, const vrk_note *end, const uint64_t *pools,
                        size_t count, size_t *idle_bytes);

#endif
