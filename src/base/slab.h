/* Records of one size, recycled, so that steady work makes no host allocation. */
#ifndef VRK_BASE_SLAB_H
#define VRK_BASE_SLAB_H

#include "base/attributes.h"

#include <stdbool.h>
#include <string.h>

/* Start it zeroed, with item_size set. */
typedef struct vrk_slab {
    void *spare; /* spare items are chained through their first word */
    size_t item_size;
    size_t capacity; /* items made so far */
    void *chunks;
} vrk_slab;

/* Makes sure of `count` spare items, or returns false. */
bool vrk_slab_refill(vrk_slab *slab, size_t count);
VRK_INLINE bool vrk_slab_reserve(vrk_slab *slab, size_t count)
{
    return (count == 1 && slab->spare) || vrk_slab_refill(slab, count);
}

void vrk_slab_destroy(vrk_slab *slab);

/* There must be a spare item. Its contents are left over. */
VRK_INLINE void *vrk_slab_take(vrk_slab *slab)
{
    void *item = slab->spare;
    memcpy(&slab->spare, item, sizeof slab->spare);
    return item;
}

VRK_INLINE void vrk_slab_give(vrk_slab *slab, void *item)
{
    memcpy(item, &slab->spare, sizeof slab->spare);
    slab->spare = item;
}

#endif
