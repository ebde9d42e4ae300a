/* Making, finding and visiting arenas. */
#include "cache/order/order.h"

#include <stdlib.h>

void vrk_arena_review(vrk_arena *arena)
{
    const vrk_stream_state *stream = arena->stream;
    arena->frees_fast = arena->style->is_cached && !stream->capture &&
                        !vrk_is_capturing_state(stream) && !stream->cache->slow_path_reasons &&
                        !vrk_cache_is_host_visible(stream->cache);
}

static vrk_arena *add_arena(vrk_stream_state *stream, vrk_pool pool, const vrk_style *style,
                            vrk_capture *own_graph)
{
    vrk_streams_make_room(stream->cache);
    vrk_arena *arena = calloc(1, sizeof *arena);
    if (!arena) {
        return NULL;
    }
    arena->stream = stream;
    arena->pool = pool;
    arena->style = style;
    arena->own_graph = own_graph ? vrk_capture_retain(own_graph) : NULL;
    for (int is_large = 0; is_large < 2; is_large++) {
        vrk_heap *heap = &arena->heaps[is_large];
        vrk_heap_init(heap, is_large, style->backing->is_expandable);
        heap->owner = arena;
        if (style->own_segment_unit) {
            heap->smallest_tail = SIZE_MAX;
        }
    }
    vrk_arena_review(arena);
    vrk_list_append(&stream->arenas, &arena->link);
    return arena;
}

vrk_arena *vrk_arena_for(vrk_stream_state *stream, vrk_pool pool, const vrk_style *style)
{
    vrk_capture *capture = vrk_is_capturing_state(stream) ? stream->capture : NULL;
    vrk_capture *own_graph = pool == VRK_POOL_DEFAULT ? capture : NULL;
    vrk_arena *found = NULL;
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        if (arena->pool == pool && arena->style == style && arena->own_graph == own_graph) {
            found = arena;
            break;
        }
    }
    if (!found) {
        found = add_arena(stream, pool, style, own_graph);
    }
    return found && (!capture || vrk_arena_add_hold(found, capture)) ? found : NULL;
}

void vrk_arena_destroy(vrk_arena *arena)
{
    VRK_ASSERT(arena->reserved_bytes == 0 && arena->searches == 0);
    if (arena->stream->fast_arena == arena) {
        arena->stream->fast_arena = NULL;
    }
    vrk_arena_drop_holds(arena, true);
    vrk_capture_release(arena->own_graph);
    vrk_list_remove(&arena->link);
    free(arena);
}

vrk_heap *vrk_cache_next_heap(const vrk_cache *cache, const vrk_heap *heap)
{
    if (heap && !heap->is_large) {
        return &heap->owner->heaps[1];
    }
    vrk_stream_state *stream = heap ? heap->owner->stream : NULL;
    vrk_arena *arena =
        heap ? VRK_LIST_AFTER(&stream->arenas, &heap->owner->link, vrk_arena, link) : NULL;
    while (!arena) {
        stream = VRK_LIST_AFTER(&cache->streams, stream ? &stream->link : &cache->streams,
                                vrk_stream_state, link);
        if (!stream) {
            return NULL;
        }
        arena = VRK_LIST_AFTER(&stream->arenas, &stream->arenas, vrk_arena, link);
    }
    return &arena->heaps[0];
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
