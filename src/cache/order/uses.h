/* Uses: the other streams, and the graphs, that keep a freed block from being reused. The steps
 * that a recorded or pinned block takes at every free are inline. */
#ifndef VRK_CACHE_ORDER_USES_H
#define VRK_CACHE_ORDER_USES_H

#include "cache/fast_path.h"
#include "cache/internal.h"

/* Finds or adds the use. With neither a stream nor a graph, it is the quarantine's. NULL for want
 * of host memory. */
vrk_use *vrk_use_add(vrk_block *block, vrk_stream_state *stream, vrk_capture *graph);
void vrk_use_stop_waiting(vrk_use *use);
/* Ends a use. A pending block goes back to its heap with its last one. */
void vrk_use_end(vrk_use *use);
/* Ends those that the stream has been proven past, and tells whether that was all that wait for it.
 */
bool vrk_end_proven_uses(vrk_stream_state *stream);
/* Whether a graph's use can end. */
bool vrk_graph_use_is_over(const vrk_use *use);
/* Takes a live block from the program, at time `now`. */
void vrk_block_retire(vrk_block *block, uint64_t now);

/* Adds a use that the block does not have, at a place in its chain. */
VRK_INLINE vrk_use *vrk_use_insert(vrk_cache *cache, vrk_block *block, vrk_use **place,
                                   vrk_stream_state *stream, vrk_capture *graph)
{
    if (VRK_UNLIKELY(!vrk_slab_reserve(&cache->use_records, 1))) {
        return NULL;
    }
    vrk_use *use = vrk_slab_take(&cache->use_records);
    use->block = block;
    use->stream = stream;
    use->graph = graph;
    use->mark = NULL;
    use->until = 0;
    use->is_recorded = use->is_provisional = use->is_far = false;
    vrk_list_init(&use->link);
    vrk_list_init(&use->own_link);
    use->place = place;
    use->next = *place;
    if (use->next) {
        use->next->place = &use->next;
    }
    *place = use;
    if (stream) {
        stream->references++;
    } else if (graph) {
        vrk_capture_retain(graph);
    }
    block->flags |= VRK_BLOCK_HAS_USES;
    return use;
}

VRK_INLINE void vrk_use_start_waiting(vrk_use *use)
{
    vrk_stream_state *stream = use->stream;
    vrk_list *place = stream->waiting.prev;
    if (place == &stream->waiting && vrk_list_is_empty(&stream->waiter_link)) {
        vrk_list_append(&stream->whole->waiters, &stream->waiter_link);
    }
    while (place != &stream->waiting &&
           VRK_UNLIKELY(VRK_CONTAINER(place, vrk_use, link)->until > use->until)) {
        place = place->prev;
    }
    vrk_list_insert_after(place, &use->link);
}

/* For a use of a block that is being freed, other than a mark. */
VRK_INLINE void vrk_use_await_proof(vrk_use *use)
{
    vrk_stream_state *stream = use->stream;
    vrk_use_start_waiting(use);
    if (stream->wants_fence || vrk_is_context_state(stream)) {
        /* However small the first block, it keeps a segment from going anywhere. */
        size_t bytes = vrk_max(use->block->size, stream->unfenced_bytes ? 0 : VRK_SEGMENT_UNIT);
        stream->unfenced_bytes += bytes;
        stream->whole->all_unfenced_bytes += bytes;
    }
}

/* Around the part of a free that unlocks, so that no other call finds the block meanwhile. */
VRK_INLINE void vrk_block_take_in_hand(vrk_cache *cache, vrk_block *block)
{
    block->flags |= VRK_BLOCK_BEING_FREED;
    cache->calls_in_hand++;
}

VRK_INLINE void vrk_block_let_go(vrk_cache *cache, vrk_block *block)
{
    block->flags &= (uint8_t)~VRK_BLOCK_BEING_FREED;
    cache->calls_in_hand--;
}

/* The whole free of a block that waits for nobody. */
VRK_INLINE void vrk_block_free_at_once(vrk_cache *cache, vrk_block *block, uint64_t freed_at)
{
    if (VRK_UNLIKELY(cache->observer.notify)) {
        vrk_notify_of_block(cache, VRK_EVENT_FREED, block);
    }
    vrk_take_from_program(cache, block);
    vrk_give_back(cache, block, freed_at);
}

VRK_INLINE void vrk_block_make_pending(vrk_cache *cache, vrk_block *block, uint64_t now)
{
    if (VRK_UNLIKELY(cache->observer.notify)) {
        vrk_notify_of_block(cache, VRK_EVENT_FREE_REQUESTED, block);
    }
    vrk_counters_begin_pending(block->heap->counters);
    vrk_take_from_program(cache, block);
    block->state = VRK_BLOCK_PENDING;
    block->pending_since = now;
    block->heap->owner->pending_bytes += block->size;
}

#endif
