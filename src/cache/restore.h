/* Sets out a fixed segment and its blocks as a snapshot found them, for a replay to go on from. */
#ifndef VRK_CACHE_RESTORE_H
#define VRK_CACHE_RESTORE_H

#include "cache/inspect.h"

/* It lasts until the next call on the allocator other than vrk_restore_block(). */
typedef struct vrk_restoring {
    vrk_block *rest; /* what is still free at the end of the segment; NULL if nothing is */
} vrk_restoring;

/* `size` is a multiple of VRK_SEGMENT_UNIT. VRK_ERROR_OUT_OF_MEMORY comes with no message. */
vrk_status vrk_restore_segment(vrk_allocator *allocator, vrk_caller *caller, vrk_stream stream,
                               size_t size, vrk_restoring *restoring);

/* Makes a block live at `offset` in the segment. Offsets must rise. It gives NULL, having
 * changed nothing, if the block cannot be there. The cache's peaks are reset. */
void *vrk_restore_block(vrk_restoring *restoring, size_t offset, size_t requested);

#endif
