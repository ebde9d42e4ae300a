/* Arenas, and the pins that keep a graph's memory for as long as the graph lives. */
#include "cache/internal.h"

#include <stdlib.h>

void vrk_arena_review(vrk_arena *arena)
{
    const vrk_stream_state *stream = arena->stream;
    arena->frees_fast = arena->style != VRK_STYLE_UNCACHED && !stream->capture &&
                        !vrk_is_capturing_state(stream) && !stream->cache->slow_path_reasons &&
                        !vrk_cache_is_host_visible(stream->cache);
}

static vrk_arena *add_arena(vrk_stream_state *stream, vrk_pool pool, vrk_style style,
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
        vrk_heap_init(heap, is_large, style == VRK_STYLE_EXPANDABLE);
        heap->owner = arena;
        if (style == VRK_STYLE_SHAREABLE || style == VRK_STYLE_UNCACHED) {
            heap->smallest_tail = SIZE_MAX;
        }
    }
    vrk_arena_review(arena);
    vrk_list_append(&stream->arenas, &arena->link);
    return arena;
}

bool vrk_arena_is_held_by(const vrk_arena *arena, const vrk_capture *graph)
{
    const vrk_use *pin = arena->pins;
    while (pin && pin->graph != graph) {
        pin = pin->next;
    }
    return pin != NULL;
}

bool vrk_arena_is_held(const vrk_arena *arena)
{
    const vrk_use *pin = arena->pins;
    while (pin && atomic_load(&pin->graph->is_gone)) {
        pin = pin->next;
    }
    return pin != NULL;
}

static bool add_pin(vrk_arena *arena, vrk_capture *graph)
{
    vrk_slab *records = &arena->stream->cache->use_records;
    if (vrk_arena_is_held_by(arena, graph)) {
        return true;
    }
    vrk_arena_drop_pins(arena, false);
    if (!vrk_slab_reserve(records, 1)) {
        return false;
    }
    vrk_use *pin = vrk_slab_take(records);
    *pin = (vrk_use){.next = arena->pins, .graph = vrk_capture_retain(graph)};
    arena->pins = pin;
    return true;
}

void vrk_arena_drop_pins(vrk_arena *arena, bool even_live_ones)
{
    for (vrk_use **link = &arena->pins; *link;) {
        vrk_use *pin = *link;
        if (!even_live_ones && !atomic_load(&pin->graph->is_gone)) {
            link = &pin->next;
            continue;
        }
        *link = pin->next;
        vrk_capture_release(pin->graph);
        vrk_slab_give(&arena->stream->cache->use_records, pin);
    }
}

vrk_arena *vrk_arena_for(vrk_stream_state *stream, vrk_pool pool, vrk_style style)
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
    return found && (!capture || add_pin(found, capture)) ? found : NULL;
}

void vrk_arena_destroy(vrk_arena *arena)
{
    if (arena->stream->ready == arena) {
        arena->stream->ready = NULL;
    }
    vrk_arena_drop_pins(arena, true);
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

size_t vrk_heap_free_bytes(const vrk_heap *heap)
{
    size_t bytes = 0;
    for (const vrk_block *block = vrk_heap_best_fit(heap, VRK_BLOCK_UNIT); block;
         block = vrk_heap_next_fit(heap, block, VRK_BLOCK_UNIT)) {
        bytes += block->size;
    }
    return bytes;
}
