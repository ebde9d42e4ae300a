/* Runs a recording through an allocator of its own, on a simulated device. */
#ifndef VRK_ANALYSIS_REPLAY_H
#define VRK_ANALYSIS_REPLAY_H

#include "analysis/recording.h"
#include "driver/sim.h"

#include <vramkeep/oom.h>
#include <vramkeep/stats.h>

/* A device that nothing fills. */
#define VRK_ROOMY_CAPACITY ((size_t)1 << 46)

typedef struct vrk_replay_result {
    vrk_stats stats;
    vrk_sim_calls calls;
    size_t ooms;
    size_t first_oom_step; /* these three count only if there was one */
    vrk_oom_info first_oom;
    char first_oom_message[VRK_MESSAGE_MAX];
} vrk_replay_result;

typedef struct vrk_replay_plan {
    vrk_settings settings; /* sim_capacity sizes the device */
    bool stops_at_oom;     /* else an allocation that fails is skipped, and so is its free */
} vrk_replay_plan;

vrk_status vrk_replay(const vrk_recording *recording, const vrk_replay_plan *plan,
                      vrk_replay_result *result);

/* Segments allocated plus pages created, and the same for giving back. */
size_t vrk_driver_allocs(const vrk_sim_calls *calls);
size_t vrk_driver_frees(const vrk_sim_calls *calls);

/* What those calls would cost the host, modelled from published latencies. */
double vrk_modelled_driver_seconds(const vrk_sim_calls *calls);

typedef struct vrk_min_capacity {
    size_t bytes; /* 0 if no device is large enough, as under a limit */
    /* Fitting one device does not prove fitting every larger one. This is the largest of those
     * tried, up to 10% larger, that failed; or 0. */
    size_t larger_failure;
} vrk_min_capacity;

/* Bisects, to 2 MiB, for the smallest device on which nothing runs out of memory. */
vrk_status vrk_find_min_capacity(const vrk_recording *recording, const vrk_settings *settings,
                                 vrk_min_capacity *found);

#endif
