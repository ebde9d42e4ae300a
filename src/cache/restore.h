/* What only a replay does: it sets out a cache as a recording found it. */
#ifndef VRK_CACHE_RESTORE_H
#define VRK_CACHE_RESTORE_H

#include "cache/inspect.h"

/* It lasts until the next call on the allocator other than vrk_restore_block(). */
typedef struct vrk_restoring {
    vrk_block *rest; /* what is still free at the end of the segment; NULL if nothing is */
} vrk_restoring;

/* `size` is a multiple of VRK_SEGMENT_UNIT. VRK_ERROR_OUT_OF_MEMORY comes with no message. */
vrk_status vrk_restore_segment(vrk_allocator *allocator, vrk_caller *caller, vrk_stream stream,
                               vrk_pool pool, size_t size, vrk_restoring *restoring);

/* Makes a block live at `offset` in the segment. Offsets must rise. It gives NULL, having
 * changed nothing, if the block cannot be there. The cache's peaks are reset. */
void *vrk_restore_block(vrk_restoring *restoring, size_t offset, size_t requested);

/* Nothing else can have a held pool's idle memory, as if a graph had it. */
vrk_status vrk_restore_hold(vrk_allocator *allocator, vrk_pool pool, bool is_held);

/* Says where the segment that the driver is now being asked for stands among equal blocks. */
void vrk_restore_rank(vrk_cache *cache, uint64_t rank);

#endif
