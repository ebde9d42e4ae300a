/* Keeps the counters where monitors can read them, as format/shared_stats.h lays out. */
#ifndef VRK_DIAGNOSE_SHARED_STATS_H
#define VRK_DIAGNOSE_SHARED_STATS_H

#include "base/descriptor.h"
#include "cache/allocator.h"

/* Start it zeroed. */
typedef struct vrk_shared_stats {
    struct vrk_shared_stats_image *image;
    vrk_descriptor file;
} vrk_shared_stats;

vrk_status vrk_shared_stats_open(vrk_shared_stats *shared, bool is_simulated);

/* Gives the cache's counters a place, or NULL if it is not to be shown. One call at a time. */
vrk_counters *vrk_shared_stats_house(vrk_shared_stats *shared, const vrk_cache *cache);

/* For a cache of device memory, in statistics that are open. One call at a time. */
void vrk_shared_stats_copy_pools(vrk_shared_stats *shared, vrk_cache *cache);

/* In the child of a fork, lets go of the parent's statistics. It is async-signal-safe. */
void vrk_shared_stats_disown(vrk_shared_stats *shared);

#endif
