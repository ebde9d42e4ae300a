/* Blocks and segments. All records are on the host: device memory is never read or written.
 *
 *   segment  one driver allocation (fixed), or one reserved address range (expandable)
 *   block    a piece of a segment; a segment's blocks tile it in address order
 *   heap     the segments from which one stream's small, or large, requests are served */
#ifndef VRK_HEAP_BLOCK_H
#define VRK_HEAP_BLOCK_H

#include "base/hash.h"
#include "base/list.h"

#include <stdint.h>

typedef struct vrk_block vrk_block;
typedef struct vrk_heap vrk_heap;
typedef struct vrk_use vrk_use;

typedef struct vrk_segment {
    vrk_list link;
    uintptr_t address;
    size_t size;
    vrk_block *first; /* never changes: splitting and merging both keep the lower record */
    struct vrk_granule *granules; /* if expandable; each is marked with a vrk_page_state */
    struct vrk_slice *slices;     /* the owner's, while it is paused */
    struct vrk_alias *alias;      /* the owner's too, for one block at a second address */
    vrk_list lent;                /* and the blocks that are its memory */
    bool is_reserve;              /* the owner's: vrk_reserve() keeps its free memory */
} vrk_segment;

typedef enum vrk_block_state {
    VRK_BLOCK_FREE,
    VRK_BLOCK_LIVE,    /* in the program's hands */
    VRK_BLOCK_PENDING, /* freed, but another stream or a graph may still use it */
    VRK_BLOCK_VACANT,  /* addresses with no memory behind them */
    VRK_BLOCK_LENT,    /* in use as part of a block that has another address */
    VRK_BLOCK_LEAVING, /* on its way back to the driver */
} vrk_block_state;

enum {
    VRK_EARLIER,
    VRK_LATER
};

struct vrk_block {
    union {
        struct {                 /* FREE: in the ring or the tree of its size class */
            vrk_block *links[2]; /* its neighbours or its children, by VRK_EARLIER and VRK_LATER */
            vrk_block *parent;
            uint64_t freed_at; /* the owner's clock at the latest free within it */
        };
        struct { /* LIVE and PENDING */
            union {
                vrk_block *next_in_table;
                uint64_t pending_since;
            };
            uintptr_t pointer; /* past `address` only when alignment needs it */
            size_t requested;
            vrk_use *uses;
        };
        vrk_list link; /* VACANT, LENT and LEAVING */
    };
    uintptr_t address;
    size_t size;
    uint64_t rank; /* breaks ties of size: by the age of the segment, then by offset */
    vrk_block *prev;
    vrk_block *next;
    vrk_segment *segment;
    vrk_heap *heap;
    uint8_t state;
    uint8_t flags; /* the owner's, while LIVE */
    uint16_t bin;
    union {
        uint32_t note;     /* the observer's, while LIVE or PENDING */
        uint32_t priority; /* while FREE in a tree */
    };
};

/* The order of best fit. */
VRK_INLINE bool vrk_block_precedes(const vrk_block *a, const vrk_block *b)
{
    return a->size < b->size + (a->rank < b->rank);
}

static inline bool vrk_block_is_whole(const vrk_block *block)
{
    return !((uintptr_t)block->prev | (uintptr_t)block->next);
}

static inline bool vrk_block_is(const vrk_block *block, vrk_block_state state)
{
    return block && block->state == state;
}

static inline uintptr_t vrk_block_end(const vrk_block *block)
{
    return block->address + block->size;
}

#endif
