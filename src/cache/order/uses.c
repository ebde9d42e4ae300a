/* Uses: the other streams, and the graphs, that keep a freed block from being reused. */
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
    if (use || !vrk_slab_reserve(&cache->use_records, 1)) {
        return use;
    }
    use = vrk_slab_take(&cache->use_records);
    *use = (vrk_use){.next = *place,
                     .place = place,
                     .block = block,
                     .stream = stream,
                     .graph = graph,
                     .link = {&use->link, &use->link},
                     .own_link = {&use->own_link, &use->own_link}};
    if (use->next) {
        use->next->place = &use->next;
    }
    *place = use;
    if (length == SHORT_CHAIN) {
        vrk_hash_add(&cache->uses_by_user, &use->by_user, user_hash(block, stream, graph));
    }
    if (stream) {
        stream->references++;
    } else if (graph) {
        vrk_capture_retain(graph);
    }
    block->flags |= VRK_BLOCK_HAS_USES;
    return use;
}

void vrk_use_start_waiting(vrk_use *use)
{
    vrk_stream_state *stream = use->stream;
    vrk_list *place = stream->waiting.prev;
    while (place != &stream->waiting && VRK_CONTAINER(place, vrk_use, link)->until > use->until) {
        place = place->prev;
    }
    vrk_list_insert_after(place, &use->link);
    if (!vrk_is_context_state(stream) && vrk_list_is_empty(&stream->waiter_link)) {
        vrk_list_append(&stream->whole->waiters, &stream->waiter_link);
    }
}

void vrk_use_stop_waiting(vrk_use *use)
{
    vrk_list_remove(&use->link);
    vrk_list_remove(&use->own_link);
    if (use->mark) {
        vrk_fence_release(use->stream, use->mark);
        use->mark = NULL;
    }
}

/* In these arenas a block comes back only when nothing but a graph's hold can touch it. */
static uint64_t stamp_for(const vrk_block *block, uint64_t freed_at)
{
    const vrk_arena *arena = block->heap->owner;
    bool is_idle = arena->own_graph || vrk_is_context_state(arena->stream) ||
                   vrk_cache_is_host_visible(arena->stream->cache);
    return is_idle ? 0 : freed_at;
}

void vrk_use_end(vrk_use *use)
{
    vrk_block *block = use->block;
    vrk_cache *cache = vrk_cache_of(block);
    *use->place = use->next;
    if (use->next) {
        use->next->place = use->place;
    }
    if (use->by_user.key) {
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
        block->heap->owner->pending_bytes -= block->size;
        vrk_block_finish_free(block, stamp_for(block, block->pending_since));
    }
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

static void wait_for_stream(vrk_use *use, vrk_arena *arena)
{
    vrk_stream_state *stream = use->stream;
    if (use->mark) {
        vrk_list_append(&arena->marks, &use->own_link);
        return;
    }
    vrk_use_start_waiting(use);
    if (stream->wants_fence) {
        /* However small the first block, it keeps a segment from going anywhere. */
        size_t bytes = vrk_max(use->block->size, stream->unfenced_bytes ? 0 : VRK_SEGMENT_UNIT);
        stream->unfenced_bytes += bytes;
        stream->whole->all_unfenced_bytes += bytes;
    }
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
        } else if (use->stream) {
            wait_for_stream(use, arena);
        } else {
            vrk_list_append(use->graph ? &cache->graph_uses : &cache->quarantine.uses, &use->link);
            if (use->is_provisional && use->graph->is_open) {
                vrk_list_append(&arena->stream->provisional, &use->own_link);
            }
        }
    }
    if (!block->uses) {
        vrk_block_free_at_once(block, stamp_for(block, now));
        return;
    }
    vrk_block_begin_free(block);
    block->state = VRK_BLOCK_PENDING;
    block->pending_since = now;
    arena->pending_bytes += block->size;
}
