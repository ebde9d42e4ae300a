#include "base/slab.h"

#include <stdlib.h>

enum {
    CHUNK_ITEMS = 64
};

typedef struct chunk {
    struct chunk *next;
    max_align_t items[];
} chunk;

static bool add_chunk(vrk_slab *slab)
{
    chunk *added = malloc(sizeof *added + CHUNK_ITEMS * slab->item_size);
    if (!added) {
        return false;
    }
    added->next = slab->chunks;
    slab->chunks = added;
    for (size_t i = CHUNK_ITEMS; i-- > 0;) {
        vrk_slab_give(slab, (char *)added->items + i * slab->item_size);
    }
    slab->capacity += CHUNK_ITEMS;
    return true;
}

bool vrk_slab_refill(vrk_slab *slab, size_t count)
{
    size_t found = 0;
    for (void *item = slab->spare; item && found < count; found++) {
        memcpy(&item, item, sizeof item);
    }
    for (; found < count; found += CHUNK_ITEMS) {
        if (!add_chunk(slab)) {
            return false;
        }
    }
    return true;
}

void vrk_slab_destroy(vrk_slab *slab)
{
    for (chunk *doomed = slab->chunks, *next; doomed; doomed = next) {
        next = doomed->next;
        free(doomed);
    }
    *slab = (vrk_slab){.item_size = slab->item_size};
}
