/* The sizes that placement starts from. They are PyTorch's, so its users' knowledge holds. */
#ifndef VRK_HEAP_SIZES_H
#define VRK_HEAP_SIZES_H

#include "config/settings.h"

#define VRK_BLOCK_UNIT ((size_t)512)
#define VRK_SMALL_MAX VRK_MIB /* the largest block of the small pool */
#define VRK_SEGMENT_UNIT (2 * VRK_MIB)
#define VRK_OWN_SEGMENT_MIN (10 * VRK_MIB) /* from here a block gets a segment of its own size */

/* No address space is larger, and no sum of such sizes overflows. */
#define VRK_REQUEST_MAX ((size_t)1 << 47)

static inline size_t vrk_segment_size_for(size_t block_size, const vrk_settings *settings)
{
    if (block_size <= VRK_SMALL_MAX) {
        return VRK_SEGMENT_UNIT;
    }
    return block_size < VRK_OWN_SEGMENT_MIN ? settings->large_segment_size
                                            : vrk_round_up(block_size, VRK_SEGMENT_UNIT);
}

/* `requested` is from 1 to VRK_REQUEST_MAX. */
static inline size_t vrk_block_size_for(size_t requested, const vrk_settings *settings)
{
    size_t power = (size_t)(63 - __builtin_clzl(requested));
    size_t slot = vrk_min(vrk_excess(power, 20), VRK_DIVISION_SLOTS - 1);
    size_t divisions = settings->divisions.slots[slot];
    if (divisions > 0 && requested > VRK_BLOCK_UNIT * divisions) {
        return vrk_round_up(requested, ((size_t)1 << power) / divisions);
    }
    return vrk_round_up(requested, VRK_BLOCK_UNIT);
}

#endif
