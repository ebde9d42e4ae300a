/* When memory is safe to reuse. Nothing in this folder gets memory or gives it back. */
#ifndef VRK_CACHE_ORDER_ORDER_H
#define VRK_CACHE_ORDER_ORDER_H

#include "cache/order/uses.h"

/* naming.c */

/* These start with nothing locked, and give the stream's state with its cache locked, to be ended
 * with vrk_stream_leave(). The first uses the cache of the stream's own device, and takes the
 * options' device, kind and VRK_ALLOC_FOR_CONTEXT. */
vrk_status vrk_stream_enter(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle,
                            const vrk_alloc_options *options, vrk_stream_state **stream);
vrk_status vrk_stream_visit(vrk_cache *cache, vrk_caller *caller, vrk_stream handle, int device,
                            vrk_stream_state **stream);
void vrk_stream_leave(vrk_stream_state *stream);
/* Gives the thread its number, if need be, and the part of a stream's name that depends on it. */
uint64_t vrk_thread_for(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle);

/* streams.c */

/* Finds or makes the state. NULL for want of host memory. */
vrk_stream_state *vrk_stream_for(vrk_cache *cache, vrk_stream handle, uint64_t thread,
                                 const vrk_stream_facts *facts, const vrk_capture *capture);
vrk_stream_state *vrk_stream_by_handle(const vrk_cache *cache, vrk_stream_kind kind,
                                       const vrk_context *context, vrk_stream handle,
                                       uint64_t thread);
/* Makes sure that no call finds the state again, or uses its handle. */
void vrk_stream_make_stale(vrk_stream_state *stream);
void vrk_streams_close_fast_path(vrk_cache *cache);
/* Frees the states and arenas that hold nothing. The second does so once the credit that it has
 * been given would pay for the walk. */
void vrk_streams_prune(vrk_cache *cache);
void vrk_streams_prune_if_due(vrk_cache *cache, size_t credit);

/* All the stream's work that was queued before this time has finished. */
static inline uint64_t vrk_stream_proven(const vrk_stream_state *stream)
{
    uint64_t proven = vrk_max(stream->proven, stream->whole->proven);
    return stream->is_released && proven >= stream->released_at ? VRK_END_OF_TIME : proven;
}

/* Whether this thread may use the handle though its call did not name it. */
static inline bool vrk_stream_is_at_hand(const vrk_stream_state *stream)
{
    return stream->is_registered && !stream->thread && !stream->is_released &&
           !stream->cache->driver->fault_code;
}

/* fences.c. Recording and polling unlock. */

/* As vrk_fence_record(), for a fence that is only welcome, so it fails only fatally. */
vrk_status vrk_fence_try(vrk_stream_state *stream);
/* Asks for a fence at the first chance. */
void vrk_stream_want_fence(vrk_stream_state *stream);
/* Takes note that all the blocks which now wait for the stream are covered by a proof to come. */
void vrk_stream_note_covered(vrk_stream_state *stream);
void vrk_stream_prove(vrk_stream_state *stream, uint64_t stamp);
void vrk_stream_drop_fences(vrk_stream_state *stream);
/* These recycle what has become safe, the second from up to `budget` streams. They fail only
 * fatally. */
vrk_status vrk_stream_poll(vrk_stream_state *stream);
vrk_status vrk_cache_poll(vrk_cache *cache, size_t budget);
void vrk_cache_drop_spare_events(vrk_cache *cache); /* unlocks */

static inline void vrk_fence_release(vrk_stream_state *whole, vrk_fence *fence)
{
    if (--fence->references == 0) {
        fence->next_spare = whole->spare_fences;
        whole->spare_fences = fence;
    }
}

/* A call that names a stream gives it the fence that it wants, unless it is a free's shortcut. */
static inline vrk_status vrk_stream_answer(vrk_stream_state *stream)
{
    return stream->wants_fence && !vrk_is_capturing_state(stream) ? vrk_fence_try(stream) : VRK_OK;
}

/* users.c: who a freed block waits for */

/* One free on its way. */
typedef struct vrk_freeing {
    vrk_cache *cache;
    vrk_caller *caller;
    vrk_free_request request;
    vrk_block *block;
    vrk_stream_state *own;
    vrk_stream_state *named; /* the stream that this call supplied, if any */
    bool has_synchronized;
    bool is_in_doubt; /* a capture that counts as open may have ended */
    bool is_firm;     /* one of its streams may be in any open capture, for all that we know */
} vrk_freeing;

/* Whether no other thread is thought to be capturing. */
static inline bool vrk_is_alone(const vrk_caller *caller)
{
    return caller->live_callers && *caller->live_callers == 1;
}

static inline bool vrk_may_call_driver(const vrk_freeing *f)
{
    return f->request.kind != VRK_FREE_DEFERRED;
}

/* free.c: the whole of a free, with the captures refreshed before it. Unlocks. */
vrk_status vrk_free_block(vrk_freeing *f);
/* Gives the block a use for each, and fences those that it can. Unlocks. */
vrk_status vrk_find_users(vrk_freeing *f);
/* The stream has been entered by the call under way. */
vrk_status vrk_use_record(vrk_block *block, vrk_stream_state *stream);
/* Whether the stream's own order keeps the block's next user behind its work. */
bool vrk_is_ordered_already(const vrk_block *block, const vrk_stream_state *stream);
/* For a block that is allocated while captures are open. */
void vrk_note_birth(vrk_block *block);
/* For a stream that was seen not to be capturing before the captures were last refreshed. */
void vrk_settle_provisional(vrk_stream_state *stream);

/* progress.c: getting a proof that no call has brought. These unlock, and fail only fatally. */

/* After the free of a block of this stream, which cannot be fenced. */
vrk_status vrk_seek_proof_after_free(vrk_stream_state *stream);
/* Before a growth. `unproven` is NULL, or the state of a context in which a stream that
 * does not answer has free memory that would have done. */
vrk_status vrk_seek_proof_before_growth(vrk_cache *cache, const vrk_stream_state *unproven,
                                        bool may_wait);
/* After a request that could not wait has failed. */
vrk_status vrk_seek_all_proofs(vrk_stream_state *own);
/* Whether the cache would hold far more than the program has ever had, with `bytes` more. */
bool vrk_cache_would_swell(const vrk_cache *cache, size_t bytes);

/* graph_holds.c */

bool vrk_arena_add_hold(vrk_arena *arena, vrk_capture *graph);
/* Whether a graph that is still alive may touch the arena's memory. */
bool vrk_arena_is_held(const vrk_arena *arena);
bool vrk_arena_is_held_by(const vrk_arena *arena, const vrk_capture *graph);
void vrk_arena_drop_holds(vrk_arena *arena, bool even_live_ones);

/* marks.c. It unlocks. */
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
/* Whether proving the stream's work finished could free anything. The second says yes rather than
 * look at more than `budget` records. */
bool vrk_stream_has_unproven(const vrk_stream_state *stream);
bool vrk_stream_may_have_unproven(const vrk_stream_state *stream, size_t budget);
/* Free and pending bytes that stay as they are while some graph lives. It brings each tenant's
 * `pending_on_graphs` up to date. Unlocks. */
size_t vrk_graph_held_bytes(vrk_cache *cache);

/* waiting.c. These unlock. */

/* Each vrk_wait_for_memory() waits for the next thing that could help, the soonest first. */
typedef struct vrk_waiter {
    vrk_cache *cache;
    vrk_stream_state *own_stream; /* the one that this call named, if any */
    const vrk_caller *caller;     /* if the call would fail for want of the memory */
    bool syncs_first;
    bool has_begun;
    bool has_polled_long;
    bool has_synced;
    bool has_waited_for_graphs;
    bool has_waited_for_captures;
    uint64_t horizon; /* later fences are other threads' news, and are not waited for */
    size_t fences_awaited;
} vrk_waiter;

vrk_status vrk_wait_for_memory(vrk_waiter *waiter, bool *has_news);
vrk_status vrk_wait_for_stream(vrk_stream_state *stream);
/* VRK_ERROR_CAPTURE if a capture forbids it. */
vrk_status vrk_synchronize(vrk_cache *cache, vrk_context *context);
/* For one of several contexts. One that is lost has no work left, and the rest may have. */
vrk_status vrk_synchronize_unless_lost(vrk_cache *cache, vrk_context *context);
/* Waits for each stream whose end of work could free something: by its fence where that can be had,
 * and else by synchronising its context, where that is allowed. */
vrk_status vrk_wait_where_useful(vrk_cache *cache);
/* Waits in that way for one stream's work up to now. `own_stream` is as above. */
vrk_status vrk_wait_for_proof(vrk_stream_state *stream, const vrk_stream_state *own_stream);
/* Waits for the work that other contexts have declared on this one's blocks. */
vrk_status vrk_wait_for_guests(vrk_cache *cache, const vrk_context *context);

#endif
