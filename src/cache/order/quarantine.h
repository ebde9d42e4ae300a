/* The quarantine keeps freed blocks out of use for debug mode. It is one more use of each, so they
 * count as freed but active, and go when their context does.
 *
 * For each cache, the calls that examine must be made one at a time. */
#ifndef VRK_CACHE_ORDER_QUARANTINE_H
#define VRK_CACHE_ORDER_QUARANTINE_H

#include "cache/inspect.h"

/* Reads a block's bytes. It runs with no lock held, once the work on the block has finished. */
typedef struct vrk_examiner {
    vrk_status (*examine)(const vrk_block_view *view, void *data);
    void *data;
} vrk_examiner;

/* Adds bits to the note of a block that is live or in quarantine. */
void vrk_add_to_note(vrk_cache *cache, uintptr_t pointer, uint32_t bits);

/* Whether it has more than quarantine_mb allows. */
bool vrk_quarantine_is_full(vrk_cache *cache);

/* These pass over a block whose work cannot be waited for. Evicting examines the oldest blocks and
 * lets them go, until the rest fit or with `all` until none is left; it tells whether any went. */
void vrk_quarantine_examine(vrk_cache *cache, uintptr_t pointer, vrk_examiner examiner);
bool vrk_quarantine_evict(vrk_cache *cache, bool all, vrk_examiner examiner);

/* Examines each block, live or in quarantine, whose note has any of the bits. */
vrk_status vrk_examine_noted(vrk_cache *cache, uint32_t bits, vrk_examiner examiner);

#endif
