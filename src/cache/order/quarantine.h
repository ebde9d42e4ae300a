/* Keeping freed blocks out of use. To the rest of the cache they are claimed by a graph that never
 * ends, so they count as freed but active, and go when their context does.
 *
 * The cache is locked in all these calls. */
#ifndef VRK_CACHE_ORDER_QUARANTINE_H
#define VRK_CACHE_ORDER_QUARANTINE_H

#include "cache/allocator.h"

/* Start it zeroed. One can serve any number of caches. */
typedef struct vrk_quarantine {
    vrk_capture claimant;
} vrk_quarantine;

/* Call it on a live block, just before its free. False for want of host memory. */
bool vrk_quarantine_admit(vrk_quarantine *quarantine, vrk_block *block);
void vrk_quarantine_dismiss(vrk_quarantine *quarantine, vrk_block *block);
bool vrk_quarantine_holds(const vrk_quarantine *quarantine, const vrk_block *block);

typedef struct vrk_quarantine_roll {
    size_t count;
    size_t bytes;
    vrk_block *oldest;
} vrk_quarantine_roll;

vrk_quarantine_roll vrk_quarantine_count(const vrk_quarantine *quarantine, const vrk_cache *cache);

/* The live or quarantined block that the program knows by this pointer, or NULL. */
vrk_block *vrk_quarantine_find(const vrk_quarantine *quarantine, const vrk_cache *cache,
                               uintptr_t pointer);

/* Waits for all work that could touch a quarantined block, and tells whether none is left: a
 * capture forbids the wait, and a graph may yet be launched. It lets go of the lock meanwhile,
 * and the caller sees to it that the block stays. */
bool vrk_quarantine_settle(const vrk_quarantine *quarantine, vrk_block *block);

#endif
