/* What all the files of this layer share. Here, in order/order.h and in supply/supply.h, unless a
 * comment says otherwise, the cache is locked on entry and on return. "Unlocks" means that the call
 * may let go of the lock in between. */
#ifndef VRK_CACHE_INTERNAL_H
#define VRK_CACHE_INTERNAL_H

#include "cache/types.h"
#include "heap/sizes.h"

static inline void vrk_cache_lock(vrk_cache *cache)
{
    vrk_lock_acquire(&cache->lock);
}

static inline void vrk_cache_unlock(vrk_cache *cache)
{
    vrk_lock_release(&cache->lock);
}

/* One pause in a polling loop, with the lock let go. */
static inline void vrk_cache_pause(vrk_cache *cache, unsigned round)
{
    vrk_cache_unlock(cache);
    vrk_pause(round);
    vrk_cache_lock(cache);
}

/* Calls the driver with the lock let go. The arguments are evaluated without it too. */
#define VRK_UNLOCKED(cache, result, operation, ...)                         \
    do {                                                                    \
        vrk_cache_unlock(cache);                                            \
        result(cache)->driver->ops.operation((cache)->driver, __VA_ARGS__); \
        vrk_cache_lock(cache);                                              \
    } while (0)

/* The host may touch such memory the moment it has it, so stream order does not protect it. */
static inline bool vrk_cache_is_host_visible(const vrk_cache *cache)
{
    return cache->kind != VRK_MEMORY_DEVICE;
}

/* Whether nothing more can be done with the driver. */
static inline bool vrk_is_fatal(vrk_status status)
{
    return status == VRK_ERROR_DEVICE_FAULT || status == VRK_ERROR_SHUTTING_DOWN;
}

static inline bool vrk_block_is_taken(const vrk_block *block)
{
    return block->state == VRK_BLOCK_LIVE || block->state == VRK_BLOCK_PENDING;
}

#define VRK_EACH_HEAP(heap, cache)                                \
    for (vrk_heap *heap = vrk_cache_next_heap(cache, NULL); heap; \
         heap = vrk_cache_next_heap(cache, heap))

/* allocator.c */

void vrk_cache_begin_growth(vrk_cache *cache); /* unlocks */
void vrk_cache_end_growth(vrk_cache *cache);
void vrk_caller_remember(vrk_caller *caller, vrk_cache *cache);

/* arenas.c */

/* Finds or makes the arena, held by the graph if the stream is capturing. NULL for want of host
 * memory. */
vrk_arena *vrk_arena_for(vrk_stream_state *stream, vrk_pool pool, const vrk_style *style);
void vrk_arena_review(vrk_arena *arena);
void vrk_arena_destroy(vrk_arena *arena);
vrk_heap *vrk_cache_next_heap(const vrk_cache *cache, const vrk_heap *heap);
/* Every block, segment by segment. Start with NULL. */
vrk_block *vrk_cache_next_block(const vrk_cache *cache, const vrk_block *block);

/* blocks.c */

bool vrk_cache_reserve_blocks(vrk_cache *cache, size_t count);
/* The two halves of a free. Between them the block is pending, or about to be. */
void vrk_block_begin_free(vrk_block *block);
void vrk_block_finish_free(vrk_block *block, uint64_t freed_at);
/* Counts and announces memory that a heap has gained or lost. */
void vrk_note_reserved(vrk_heap *heap, vrk_cache_event_kind kind, uintptr_t address, size_t size);

/* contexts.c. The first two need the growth mutex, and unlock. */

/* All work in the context is over. NULL stands for every context. */
void vrk_cache_drop_context(vrk_cache *cache, vrk_context *context);
/* Drops what lost contexts and ended graphs leave behind. */
void vrk_cache_prune(vrk_cache *cache);
/* Prunes every cache, none of them locked, if another context has been found lost. */
void vrk_drop_lost_contexts(vrk_allocator *allocator);

/* inspect.c */

vrk_block_view vrk_view_of(const vrk_block *block);

/* lookup.c */

vrk_block *vrk_find_live(const vrk_cache *cache, const void *pointer);
/* Starts with nothing locked. Gives the live block with its cache locked, or NULL. */
vrk_block *vrk_lock_block(vrk_allocator *allocator, const vrk_caller *caller, const void *pointer);

/* named_pools.c */

void vrk_pools_destroy(vrk_allocator *allocator);

#endif
