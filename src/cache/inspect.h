/* A copy of a cache's blocks at one instant, to be read at leisure. */
#ifndef VRK_CACHE_INSPECT_H
#define VRK_CACHE_INSPECT_H

#include "cache/allocator.h"

/* vrk_block.note holds a site, and these for debug mode. */
enum {
    VRK_BLOCK_SITE = (1 << 24) - 1,
    VRK_BLOCK_GUARDED = 1 << 24,
    VRK_BLOCK_POISONED = 1 << 25
};

typedef struct vrk_block_copy {
    uintptr_t address;
    size_t size;
    uintptr_t run; /* the start of its segment, or of its stretch of mapped pages */
    uint64_t stream;
    vrk_pool pool;
    vrk_block_state state;
    bool is_large;
    bool is_expandable;
    /* 0 in a free block: */
    uint32_t note;
    uintptr_t pointer;
    size_t requested;
} vrk_block_copy;

typedef struct vrk_block_list {
    vrk_block_copy *blocks; /* those with memory behind them; the caller frees this */
    size_t count;
} vrk_block_list;

/* How recordings number a stream: the legacy one is 0, and each thread's own is distinct. */
static inline uint64_t vrk_stream_number(vrk_stream handle, uint64_t thread)
{
    return handle == VRK_STREAM_LEGACY ? 0 : (uintptr_t)handle + 16 * thread;
}

/* Visits every block of a locked cache, segment by segment. Start with NULL. */
vrk_block *vrk_cache_next_block(const vrk_cache *cache, const vrk_block *block);

static inline bool vrk_block_is_taken(const vrk_block *block)
{
    return block->state == VRK_BLOCK_LIVE || block->state == VRK_BLOCK_PENDING;
}

/* The cache is locked. Notes are copied only if they mean something. */
vrk_block_copy vrk_copy_block(const vrk_block *block, bool has_notes);
vrk_status vrk_take_census(const vrk_cache *cache, bool has_notes, vrk_block_list *census);

#endif
