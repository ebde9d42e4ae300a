
#include "cache/order/order.h"

/* A use that is added beyond this many is found through a table. */
enum {
    SHORT_CHAIN = 8
};

static uint64_t user_hash(const vrk_block *block, const vrk_stream_state *stream,
                          const vrk_capture *graph)
{
    return vrk_scatter((uintptr_t)block) + (uintptr_t)stream + (uintptr_t)graph;
}

static vrk_use *find_far(const vrk_block *block, const vrk_stream_state *stream,
                         const vrk_capture *graph)
{
    uint64_t hash = user_hash(block, stream, graph);
    VRK_HASH_EACH (vrk_use, use, &vrk_cache_of(block)->uses_by_user, hash, by_user) {
        if (use->block == block && use->stream == stream && use->graph == graph) {
            return use;
        }
    }
    return NULL;
}

vrk_use *vrk_use_add(vrk_block *block, vrk_stream_state *stream, vrk_capture *graph)
{
    VRK_ASSERT(block->state == VRK_BLOCK_LIVE && !(stream && graph));
    vrk_use **place = &block->uses;
    size_t length = 0;
    for (; *place && length < SHORT_CHAIN; place = &(*place)->next, length++) {
        if ((*place)->stream == stream && (*place)->graph == graph) {
            return *place;
        }
    }
    vrk_cache *cache = vrk_cache_of(block);
    vrk_use *use = *place ? find_far(block, stream, graph) : NULL;
    if (!use && (use = vrk_use_insert(cache, block, place, stream, graph)) &&
        length == SHORT_CHAIN) {
        use->is_far = true;
        vrk_hash_add(&cache->uses_by_user, &use->by_user, user_hash(block, stream, graph));
    }
    return use;
}

void vrk_use_stop_waiting(vrk_use *use)
{
    vrk_list_remove(&use->link);
    if (!vrk_list_is_empty(&use->own_link)) {
        vrk_list_remove(&use->own_link);
    }
    if (use->mark) {
        vrk_fence_release(use->stream->whole, use->mark);
        use->mark = NULL;
    }
}

static uint64_t stamp_for(const vrk_block *block, uint64_t freed_at)
{
    return block->heap->owner->takes_back_idle ? 0 : freed_at;
}

VRK_INLINE void end_use(vrk_cache *cache, vrk_use *use)
{
    vrk_block *block = use->block;
    *use->place = use->next;
    if (use->next) {
        use->next->place = use->place;
    }
    if (VRK_UNLIKELY(use->is_far)) {
        vrk_hash_remove(&cache->uses_by_user, &use->by_user);
    }
    vrk_use_stop_waiting(use);
    if (use->stream) {
        use->stream->references--;
    } else if (use->graph) {
        vrk_capture_release(use->graph);
    } else {
        cache->quarantine.count--;
        cache->quarantine.bytes -= block->size;
    }
    vrk_slab_give(&cache->use_records, use);
    if (block->state == VRK_BLOCK_PENDING && !block->uses) {
        if (VRK_UNLIKELY(cache->observer.notify)) {
            vrk_notify_of_block(cache, VRK_EVENT_FREE_COMPLETED, block);
        }
        vrk_heap *heap = block->heap;
        heap->owner->pending_bytes -= block->size;
        vrk_give_back(cache, block, stamp_for(block, block->pending_since));
        heap->counters->pending_blocks--;
    }
}

void vrk_use_end(vrk_use *use)
{
    end_use(vrk_cache_of(use->block), use);
}

bool vrk_end_proven_uses(vrk_stream_state *stream)
{
    vrk_cache *cache = stream->cache;
    uint64_t proven = vrk_stream_proven(stream);
    while (!vrk_list_is_empty(&stream->waiting)) {
        vrk_use *use = VRK_CONTAINER(stream->waiting.next, vrk_use, link);
        if (use->until > proven) {
            return false;
        }
        /* A free may be working through a live block's uses, and will end this one itself. */
        if (use->block->state == VRK_BLOCK_LIVE) {
            vrk_use_stop_waiting(use);
        } else {
            end_use(cache, use);
        }
    }
    return true;
}

/* The stream that gave a suspected capture away cannot be proven until that capture has ended. */
bool vrk_graph_use_is_over(const vrk_use *use)
{
    if (use->graph->is_watched || !use->is_provisional) {
        return use->graph->is_watched && use->graph->is_gone;
    }
    const vrk_use *other = use->block->uses;
    while (other && !other->stream) {
        other = other->next;
    }
    return !other;
}

void vrk_block_retire(vrk_block *block, uint64_t now)
{
    vrk_arena *arena = block->heap->owner;
    vrk_cache *cache = arena->stream->cache;
    for (vrk_use *use = block->uses, *next; use; use = next) {
        next = use->next;
        use->until = use->until ? use->until : now;
        if (use->stream ? use->until <= vrk_stream_proven(use->stream)
                        : use->graph && use->graph->is_gone) {
            vrk_use_end(use);
        } else if (use->mark) {
            vrk_list_append(&arena->marks, &use->own_link);
        } else if (use->stream) {
            vrk_use_await_proof(use);
        } else {
            vrk_list_append(use->graph ? &cache->graph_uses : &cache->quarantine.uses, &use->link);
            if (use->graph && use->graph->is_open && use->is_provisional) {
                vrk_list_append(&arena->stream->provisional, &use->own_link);
            }
        }
    }
    if (block->uses) {
        vrk_block_make_pending(cache, block, now);
    } else {
        vrk_block_free_at_once(cache, block, stamp_for(block, now));
    }
}
