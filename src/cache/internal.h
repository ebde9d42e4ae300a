/* What the files of this layer share. Unless a comment says otherwise, the cache is locked on
 * entry and on return. "Unlocks" means that the call may let go of the lock in between. */
#ifndef VRK_CACHE_INTERNAL_H
#define VRK_CACHE_INTERNAL_H

#include "cache/allocator.h"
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

/* One allocation on its way. */
typedef struct vrk_search {
    vrk_cache *cache;
    vrk_stream_state *stream;
    vrk_capture *capture; /* if the stream is capturing */
    vrk_arena *arena;
    vrk_heap *heap;
    size_t size;       /* of the block, with rounding and room for alignment */
    size_t exact_size; /* what the driver is asked for when caching is off */
    bool may_wait;
    vrk_block *found; /* a free block that will do */
    size_t needed;    /* what the last growth that failed had asked for */
    bool met_limit;
} vrk_search;

/* allocator.c */

bool vrk_cache_reserve_blocks(vrk_cache *cache, size_t count);
void vrk_cache_begin_growth(vrk_cache *cache); /* unlocks */
void vrk_cache_end_growth(vrk_cache *cache);
void vrk_caller_remember(vrk_caller *caller, vrk_cache *cache);

/* lookup.c */

vrk_block *vrk_find_live(const vrk_cache *cache, const void *pointer);

/* pools.c */

void vrk_pools_destroy(vrk_allocator *allocator);

/* streams.c */

/* vrk_stream_enter() for a given cache, which may be another device's and is not locked. */
vrk_status vrk_stream_visit(vrk_cache *cache, vrk_caller *caller, vrk_stream handle, int device,
                            vrk_stream_state **stream);
vrk_stream_state *vrk_stream_find(const vrk_cache *cache, vrk_stream_key key, uint64_t thread);
void vrk_stream_set_capture(vrk_stream_state *stream, vrk_capture *capture);
void vrk_stream_unlist(vrk_stream_state *stream);
void vrk_streams_revoke_ready(vrk_cache *cache);
/* Frees the states and arenas that hold nothing. */
void vrk_streams_collect(vrk_cache *cache);
/* Call before making one. It collects now and then, as a warm cache has no other occasion to. */
void vrk_streams_make_room(vrk_cache *cache);

static inline void vrk_stream_want_fence(vrk_stream_state *stream)
{
    stream->wants_fence = !vrk_is_capturing_state(stream);
    stream->ready = NULL;
}

/* arenas.c */

/* Finds or makes the arena, and pins it if the stream is capturing. NULL for want of host memory.
 */
vrk_arena *vrk_arena_for(vrk_stream_state *stream, vrk_pool pool, vrk_style style);
void vrk_arena_review(vrk_arena *arena);
bool vrk_arena_is_held_by(const vrk_arena *arena, const vrk_capture *graph);
void vrk_arena_drop_pins(vrk_arena *arena, bool even_live_ones);
void vrk_arena_destroy(vrk_arena *arena);

/* fences.c: events that prove a stream's work finished up to some time */

typedef struct vrk_fence {
    vrk_list link;
    vrk_driver_event *event;
    uint64_t stamp;
    unsigned references; /* the stream's list, and threads that wait on the event */
} vrk_fence;

vrk_status vrk_fence_record(vrk_stream_state *stream); /* unlocks */
void vrk_fence_release(vrk_stream_state *stream, vrk_fence *fence);
void vrk_fence_retire(vrk_stream_state *stream, vrk_fence *fence);
void vrk_stream_prove(vrk_stream_state *stream, uint64_t stamp);
/* Recycles all that has become safe. It fails only fatally. */
vrk_status vrk_cache_poll(vrk_cache *cache);

/* uses.c */

/* These give NULL for want of host memory. */
vrk_use *vrk_use_by_stream(vrk_block *block, vrk_stream_state *stream);
vrk_use *vrk_use_by_graph(vrk_block *block, vrk_capture *graph);
vrk_status vrk_use_record(vrk_block *block, vrk_stream_state *stream);
/* Ends a use. A pending block goes back to its heap with its last one. */
void vrk_use_end(vrk_use *use);
/* Takes a live block from the program, at time `now`. */
void vrk_block_retire(vrk_block *block, uint64_t now);
/* Makes the search's stream wait for marked uses, if that frees a block to fit. Unlocks. */
void vrk_borrow_marked(vrk_search *search);

/* growth.c and pages.c. All but vrk_search_fit() need the growth mutex. */

bool vrk_search_fit(vrk_search *search);
bool vrk_adopt_idle(vrk_search *search);
size_t vrk_usual_segment_size(const vrk_search *search);
/* These unlock. VRK_ERROR_NOT_SUPPORTED means that only a fixed segment can serve. */
vrk_status vrk_grow(vrk_search *search);
vrk_status vrk_grow_segment(vrk_search *search, size_t size);
vrk_status vrk_grow_pages(vrk_search *search);
vrk_status vrk_check_limit(vrk_search *search, size_t more);
void vrk_range_drop_if_empty(vrk_cache *cache, vrk_block *vacancy);
vrk_segment *vrk_segment_prepare(vrk_cache *cache, void **spare_block);
void vrk_note_reserved(vrk_heap *heap, vrk_cache_event_kind kind, uintptr_t address, size_t size);

/* reclaim.c */

/* Which idle memory may go back to the driver. Zeroed fields set no condition. */
typedef struct vrk_reclaim_rule {
    size_t goal; /* stop once this many bytes have gone */
    uint64_t freed_before;
    size_t smallest;
    const vrk_heap *only_heap;
    vrk_heap *last_heap; /* to be spared if the others meet the goal */
    const vrk_context *only_context;
    bool only_garbage; /* the large heaps of the default pool */
} vrk_reclaim_rule;

/* Gives the bytes released. It needs the growth mutex, and unlocks. */
size_t vrk_reclaim(vrk_cache *cache, vrk_reclaim_rule rule);
/* Gives back what could not be given back before. Unlocks. */
vrk_status vrk_cache_retry_releases(vrk_cache *cache);
/* The heap's free blocks that have something to give back, idle or not. Start with NULL. */
vrk_block *vrk_next_releasable(const vrk_heap *heap, const vrk_block *after);
bool vrk_block_is_idle(const vrk_block *block);
bool vrk_heap_is_garbage_collected(const vrk_heap *heap);
/* Whether proving the stream's work finished could free anything. */
bool vrk_stream_has_unproven(const vrk_stream_state *stream);

/* waiting.c. These unlock, and the growth mutex must not be held. */

/* Each vrk_wait_for_memory() waits for the next thing that could help, the soonest first. */
typedef struct vrk_waiter {
    vrk_cache *cache;
    vrk_stream_state *own_stream; /* the one that this call named, if any */
    bool syncs_first;
    bool has_begun;
    bool has_synced;
    bool has_waited_for_graphs;
    uint64_t horizon; /* later fences are other threads' news, and are not waited for */
} vrk_waiter;

vrk_status vrk_wait_for_memory(vrk_waiter *waiter, bool *has_news);
vrk_status vrk_wait_for_stream(vrk_stream_state *stream);
/* VRK_ERROR_CAPTURE if a capture forbids it. */
vrk_status vrk_synchronize(vrk_cache *cache, vrk_context *context);
/* Synchronises every context in which that could free something, where it is allowed. */
vrk_status vrk_synchronize_where_useful(vrk_cache *cache);

/* pressure.c and pytorch.c. These unlock, and the growth mutex must not be held. */

vrk_status vrk_collect_garbage(vrk_search *search);
vrk_status vrk_relieve_pressure(vrk_search *search);
vrk_status vrk_relieve_pressure_as_pytorch(vrk_search *search);
vrk_status vrk_cache_shrink(vrk_cache *cache, size_t target);

/* endings.c */

/* Drops what lost contexts and ended graphs leave behind. It needs the growth mutex, and unlocks.
 */
void vrk_cache_sweep(vrk_cache *cache);
void vrk_cache_drop_context(vrk_cache *cache, vrk_context *context); /* likewise */
/* Sweeps every cache, none of them locked, if another context has been found lost. */
void vrk_sweep_lost_contexts(vrk_allocator *allocator);

#endif
