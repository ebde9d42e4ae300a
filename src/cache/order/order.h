/* When memory is safe to reuse. Nothing in this folder gets memory or gives it back. */
#ifndef VRK_CACHE_ORDER_ORDER_H
#define VRK_CACHE_ORDER_ORDER_H

#include "cache/internal.h"

/* streams.c */

/* These start with nothing locked, and give the stream's state with its cache locked, to be ended
 * with vrk_stream_leave(). The first uses the cache of the stream's own device. */
vrk_status vrk_stream_enter(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle,
                            int device, vrk_memory_kind kind, vrk_stream_state **stream);
vrk_status vrk_stream_visit(vrk_cache *cache, vrk_caller *caller, vrk_stream handle, int device,
                            vrk_stream_state **stream);
void vrk_stream_leave(vrk_stream_state *stream);
vrk_stream_state *vrk_stream_find(const vrk_cache *cache, vrk_stream_key key, uint64_t thread);
void vrk_stream_set_capture(vrk_stream_state *stream, vrk_capture *capture);
void vrk_stream_unlist(vrk_stream_state *stream);
void vrk_streams_close_fast_path(vrk_cache *cache);
/* Frees the states and arenas that hold nothing. */
void vrk_streams_prune(vrk_cache *cache);
/* Call before making one. It prunes now and then, as a warm cache has no other occasion to. */
void vrk_streams_make_room(vrk_cache *cache);

static inline void vrk_stream_want_fence(vrk_stream_state *stream)
{
    stream->wants_fence = !vrk_is_capturing_state(stream);
    stream->fast_arena = NULL;
}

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

/* With neither a stream nor a graph, the use is the quarantine's. NULL for want of host memory. */
vrk_use *vrk_use_add(vrk_block *block, vrk_stream_state *stream, vrk_capture *graph);
/* Ends a use. A pending block goes back to its heap with its last one. */
void vrk_use_end(vrk_use *use);
/* The stream has been entered by the call under way. */
vrk_status vrk_use_record(vrk_block *block, vrk_stream_state *stream);
/* Takes a live block from the program, at time `now`. */
void vrk_block_retire(vrk_block *block, uint64_t now);

/* graph_holds.c */

bool vrk_arena_add_hold(vrk_arena *arena, vrk_capture *graph);
/* Whether a graph that is still alive may touch the arena's memory. */
bool vrk_arena_is_held(const vrk_arena *arena);
bool vrk_arena_is_held_by(const vrk_arena *arena, const vrk_capture *graph);
void vrk_arena_drop_holds(vrk_arena *arena, bool even_live_ones);

/* marks.c. These unlock. */

vrk_status vrk_use_mark(void *pointer, vrk_stream_state *stream);
/* Makes the heap's stream wait for a mark that keeps a block of `size` or more from it. False if
 * there is none. */
bool vrk_borrow_marked(const vrk_heap *heap, size_t size);

/* quarantine.c */

/* The last step before a block is retired. */
vrk_status vrk_quarantine_admit(vrk_block *block);

/* idle.c */

bool vrk_block_is_idle(const vrk_block *block);
/* The heap's free blocks that have something to give back, idle or not. Start with NULL. */
vrk_block *vrk_next_releasable(const vrk_heap *heap, const vrk_block *after);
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

#endif
