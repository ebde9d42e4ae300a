/* Making, finding and visiting arenas. */
#include "cache/order/order.h"

#include <stdlib.h>

enum {
    STEPS_IN_A_TURN = 512
};

static uint64_t owner_hash(const vrk_stream_state *stream, vrk_pool pool,
                           const vrk_capture *own_graph)
{
    return (uintptr_t)stream + (pool << 40) + ((uintptr_t)own_graph << 12);
}

vrk_arena *vrk_arena_find(const vrk_stream_state *stream, vrk_pool pool, const vrk_style *style,
                          const vrk_capture *own_graph)
{
    uint64_t hash = owner_hash(stream, pool, own_graph);
    VRK_HASH_EACH (vrk_arena, arena, &stream->cache->arenas_by_owner, hash, by_owner) {
        if (arena->stream == stream && arena->pool == pool && arena->style == style &&
            arena->own_graph == own_graph) {
            return arena;
        }
    }
    return NULL;
}

static vrk_arena *add_arena(vrk_stream_state *stream, vrk_named_pool *pool, const vrk_style *style,
                            vrk_capture *own_graph)
{
    vrk_cache *cache = stream->cache;
    vrk_streams_prune_if_due(cache, 2);
    vrk_tenant *tenant = pool ? vrk_tenant_for(cache, pool) : NULL;
    vrk_arena *arena = pool && !tenant ? NULL : calloc(1, sizeof *arena);
    if (!arena) {
        return NULL;
    }
    bool is_ordered = style->is_cached && !style->has_own_arena &&
                      stream->kind == VRK_PLAIN_STATE && !vrk_cache_is_host_visible(cache);
    uint8_t block_flags = !is_ordered      ? VRK_BLOCK_UNORDERED
                          : stream->thread ? VRK_BLOCK_PER_THREAD
                                           : 0;
    arena->takes_back_idle =
        own_graph || vrk_is_context_state(stream) || vrk_cache_is_host_visible(cache);
    arena->stream = stream;
    arena->style = style;
    arena->own_graph = own_graph ? vrk_capture_retain(own_graph) : NULL;
    arena->small_max = style->has_own_arena ? 0 : VRK_SMALL_MAX;

    arena->tenant = tenant;
    vrk_list_init(&arena->tenant_link);
    vrk_list_init(&arena->loose_link);
    if (tenant) {
        arena->pool = pool->id;
        vrk_list_append(&tenant->arenas, &arena->tenant_link);
    }
    for (int is_large = 0; is_large < 2; is_large++) {
        vrk_heap *heap = &arena->heaps[is_large];
        vrk_heap_init(heap, is_large, style->backing->is_expandable);
        heap->owner = arena;
        heap->tenant = tenant;
        heap->block_flags = block_flags;
        vrk_heap_count_in(heap, cache->counters);
        if (style->own_segment_unit) {
            heap->smallest_tail = SIZE_MAX;
        }
    }
    vrk_list_init(&arena->marks);
    vrk_list_init(&arena->aliases);
    vrk_list_init(&arena->donor_link);
    vrk_list_append(&stream->arenas, &arena->link);
    vrk_hash_add(&cache->arenas_by_owner, &arena->by_owner,
                 style->has_own_arena ? (uintptr_t)arena
                                      : owner_hash(stream, arena->pool, own_graph));
    return arena;
}

vrk_arena *vrk_arena_for(vrk_stream_state *stream, vrk_named_pool *pool, const vrk_style *style)
{
    vrk_capture *own_graph = pool ? NULL : stream->capture;
    vrk_arena *found =
        style->has_own_arena
            ? NULL
            : vrk_arena_find(stream, pool ? pool->id : VRK_POOL_DEFAULT, style, own_graph);
    if (!found) {
        found = add_arena(stream, pool, style, own_graph);
    }
    return found && (!stream->capture || vrk_arena_add_hold(found, stream->capture)) ? found : NULL;
}

void vrk_arena_set_reserved(vrk_arena *arena, size_t bytes)
{
    if (bytes == 0) {
        vrk_list_remove(&arena->donor_link);
    } else if (arena->reserved_bytes == 0) {
        vrk_list_insert_after(&arena->stream->cache->donors, &arena->donor_link);
    }
    if (arena->tenant && !arena->is_paused) {
        vrk_gauge_fall(&arena->tenant->reserved, arena->reserved_bytes);
        vrk_gauge_lift(&arena->tenant->reserved, bytes);
    }
    arena->reserved_bytes = bytes;
}

void vrk_arena_destroy(vrk_arena *arena)
{
    VRK_ASSERT(arena->reserved_bytes == 0 && arena->references == 0 &&
               vrk_list_is_empty(&arena->aliases));
    vrk_stream_close_fast_path(arena->stream);
    vrk_arena_drop_holds(arena, true);
    vrk_capture_release(arena->own_graph);
    vrk_list_remove(&arena->tenant_link);
    vrk_list_remove(&arena->loose_link);
    vrk_heap_destroy(&arena->heaps[0]);
    vrk_heap_destroy(&arena->heaps[1]);
    vrk_hash_remove(&arena->stream->cache->arenas_by_owner, &arena->by_owner);
    vrk_list_remove(&arena->link);
    free(arena);
}

vrk_arena *vrk_cache_next_arena(const vrk_cache *cache, const vrk_arena *arena)
{
    vrk_stream_state *stream = arena ? arena->stream : NULL;
    vrk_arena *next = arena ? VRK_LIST_AFTER(&stream->arenas, &arena->link, vrk_arena, link) : NULL;
    while (!next &&
           (stream = VRK_LIST_AFTER(&cache->streams, stream ? &stream->link : &cache->streams,
                                    vrk_stream_state, link))) {
        next = VRK_LIST_FIRST(&stream->arenas, vrk_arena, link);
    }
    return next;
}

void vrk_arena_give_turn(vrk_arena *arena, size_t *steps)
{
    if (++*steps >= STEPS_IN_A_TURN) {
        *steps = 0;
        arena->references++;
        vrk_lock_give_turn(&arena->stream->cache->lock);
        arena->references--;
    }
}

vrk_heap *vrk_cache_next_heap(const vrk_cache *cache, const vrk_heap *heap)
{
    if (heap && !heap->is_large) {
        return &heap->owner->heaps[1];
    }
    vrk_arena *arena = vrk_cache_next_arena(cache, heap ? heap->owner : NULL);
    return arena ? &arena->heaps[0] : NULL;
}

vrk_block *vrk_cache_next_block(const vrk_cache *cache, const vrk_block *block)
{
    if (block && block->next) {
        return block->next;
    }
    const vrk_heap *heap = block ? block->heap : NULL;
    const vrk_segment *segment =
        block ? VRK_LIST_AFTER(&heap->segments, &block->segment->link, vrk_segment, link) : NULL;
    while (!segment && (heap = vrk_cache_next_heap(cache, heap))) {
        segment = VRK_LIST_AFTER(&heap->segments, &heap->segments, vrk_segment, link);
    }
    return segment ? segment->first : NULL;
}
