/* The search for the smallest device that a recording fits.
 *
 * Fitting is not monotonic: a smaller device flushes the cache sooner, and can fragment less. So
 * bisection finds only one edge, and the sizes on each side of it are then looked at too. */
#ifndef VRK_TOOLS_REPLAY_CAPACITY_H
#define VRK_TOOLS_REPLAY_CAPACITY_H

#include "tools/replay/replay.h"

typedef struct vrk_min_capacity {
    size_t bytes;          /* 0 if no device is large enough, as under a limit */
    size_t larger_failure; /* the largest tried, up to 10% larger, that failed; or 0 */
    bool is_proven;        /* every smaller multiple of 2 MiB is known to fail */
    size_t known_failure;  /* where the search goes on from */
    size_t roomy_from;     /* any device this large replays as one that nothing fills */
    size_t peak_requested;
    size_t peak_reserved; /* on a device that nothing fills */
} vrk_min_capacity;

/* Bisects to within half a percent. */
vrk_status vrk_estimate_min_capacity(const vrk_recording *recording, const vrk_replay_plan *plan,
                                     vrk_min_capacity *found);

/* Goes on from an estimate, to 2 MiB. Its work is bounded by a count of events, not by time. */
vrk_status vrk_refine_min_capacity(const vrk_recording *recording, const vrk_replay_plan *plan,
                                   vrk_min_capacity *found);

/* Both. */
vrk_status vrk_find_min_capacity(const vrk_recording *recording, const vrk_replay_plan *plan,
                                 vrk_min_capacity *found);

#endif
