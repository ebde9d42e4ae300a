/* Sets out a fixed segment and its blocks as a snapshot found them, for a replay to go on from. */
#ifndef VRK_CACHE_SEED_H
#define VRK_CACHE_SEED_H

#include "cache/allocator.h"

/* It lasts until the next call on the allocator other than vrk_seed_block(). */
typedef struct vrk_seed {
    vrk_block *rest; /* what is still free at the end of the segment; NULL if nothing is */
} vrk_seed;

/* `size` is a multiple of VRK_SEGMENT_UNIT. VRK_ERROR_OUT_OF_MEMORY comes with no message. */
vrk_status vrk_seed_segment(vrk_allocator *allocator, vrk_caller *caller, vrk_stream stream,
                            size_t size, vrk_seed *seed);

/* Makes a block live at `offset` in the segment. Offsets must rise. It gives NULL, having
 * changed nothing, if the block cannot be there. The cache's peaks are reset. */
void *vrk_seed_block(vrk_seed *seed, size_t offset, size_t requested);

#endif
