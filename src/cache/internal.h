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

/* How many records a search may look at for a request of this size. Beyond that, new memory is
 * cheaper than looking further. */
static inline size_t vrk_search_budget(size_t size)
{
    return 16 + size / (64 * VRK_KIB);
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

/* Each arena, for a walk that may be long. It unlocks now and then. */
#define VRK_EACH_ARENA_IN_TURNS(arena, cache, steps)                  \
    for (vrk_arena *arena = vrk_cache_next_arena(cache, NULL); arena; \
         vrk_arena_give_turn(arena, steps), arena = vrk_cache_next_arena(cache, arena))

/* allocator.c */

/* Works out afresh which calls may take the fast path. The second starts with nothing locked. */
void vrk_cache_review(vrk_cache *cache);
void vrk_allocator_review(vrk_allocator *allocator);

void vrk_cache_begin_growth(vrk_cache *cache); /* unlocks */
void vrk_cache_end_growth(vrk_cache *cache);
static inline void vrk_caller_remember(vrk_caller *caller, vrk_cache *cache)
{
    caller->last_cache = cache;
    if (cache->kind == VRK_MEMORY_DEVICE && caller->pool == VRK_POOL_DEFAULT) {
        caller->plain_cache = cache;
    }
}

/* arenas.c */

/* Finds or makes the arena, held by the graph if the stream is capturing. NULL for want of host
 * memory. */
vrk_arena *vrk_arena_for(vrk_stream_state *stream, vrk_named_pool *pool, const vrk_style *style);
vrk_arena *vrk_arena_find(const vrk_stream_state *stream, vrk_pool pool, const vrk_style *style,
                          const vrk_capture *own_graph);
void vrk_arena_set_reserved(vrk_arena *arena, size_t bytes);
void vrk_arena_destroy(vrk_arena *arena);
vrk_arena *vrk_cache_next_arena(const vrk_cache *cache, const vrk_arena *arena);
/* Counts a step of a walk. After many, it lets other threads have the lock. */
void vrk_arena_give_turn(vrk_arena *arena, size_t *steps);
vrk_heap *vrk_cache_next_heap(const vrk_cache *cache, const vrk_heap *heap);
/* Every block, segment by segment. Start with NULL. */
vrk_block *vrk_cache_next_block(const vrk_cache *cache, const vrk_block *block);

/* blocks.c */

bool vrk_cache_reserve_blocks(vrk_cache *cache, size_t count);
/* Counts and announces memory that a heap has gained or lost. */
void vrk_note_reserved(vrk_heap *heap, vrk_cache_event_kind kind, uintptr_t address, size_t size);

/* A recording must say that a graph has gone before others have its memory. */
void vrk_notify_of_gone_graphs(vrk_cache *cache);

/* contexts.c. The first two need the growth mutex, and unlock. */

/* All work in the context is over. NULL stands for every context. */
void vrk_cache_drop_context(vrk_cache *cache, vrk_context *context);
/* Drops what lost contexts leave behind. */
void vrk_cache_prune(vrk_cache *cache);
/* Gives up every record and event that is not in use. It unlocks. */
void vrk_cache_tidy(vrk_cache *cache);
/* Prunes every cache, none of them locked, if another context has been found lost. */
void vrk_drop_lost_contexts(vrk_allocator *allocator);

/* inspect.c */

vrk_block_view vrk_view_of(const vrk_block *block);

/* lookup.c */

/* Starts with nothing locked. Gives the live block with its cache locked, or NULL. */
vrk_block *vrk_lock_block(vrk_allocator *allocator, const vrk_caller *caller, const void *pointer);

/* Starts and ends with nothing locked. NULL if no cache can have the block. */
vrk_cache *vrk_cache_holding(vrk_allocator *allocator, const vrk_caller *caller,
                             const void *pointer);

/* named_pools.c */

/* No lock is held in the first two. They give a reference; for the default pool the first gives
 * NULL, and the second fails. */
vrk_status vrk_pools_take(vrk_allocator *allocator, vrk_pool id, vrk_named_pool **pool);
vrk_status vrk_pools_take_private(vrk_allocator *allocator, vrk_pool id, vrk_named_pool **pool);
void vrk_pools_let_go(vrk_named_pool *pool);
void vrk_pools_destroy(vrk_allocator *allocator);
/* Around a call that may give the pool more memory. The first fails if it is paused. NULL is the
 * default pool. */
vrk_status vrk_pool_begin_search(vrk_named_pool *pool);
void vrk_pool_end_search(vrk_named_pool *pool);

/* sharing.c, with no lock held */

void vrk_imports_destroy(vrk_allocator *allocator);

/* tenants.c */

vrk_tenant *vrk_tenant_find(const vrk_cache *cache, const vrk_named_pool *pool);
/* NULL for want of host memory. */
vrk_tenant *vrk_tenant_for(vrk_cache *cache, vrk_named_pool *pool);
void vrk_tenants_prune(vrk_cache *cache);

#endif
