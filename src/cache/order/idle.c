/* Which free memory may leave its stream, and which lacks only a proof. */
#include "cache/order/order.h"

bool vrk_block_is_idle(const vrk_block *block)
{
    const vrk_arena *arena = block->heap->owner;
    return block->freed_at <= vrk_stream_proven(arena->stream) || arena->is_paused;
}

static vrk_block *next_large_enough(const vrk_heap *heap, const vrk_block *after)
{
    const vrk_style *style = heap->owner->style;
    size_t smallest = style->own_segment_unit ? style->own_segment_unit : VRK_SEGMENT_UNIT;
    if (vrk_arena_free_bytes(heap->owner) < smallest) {
        return NULL;
    }
    return after ? vrk_heap_next_fit(heap, after, smallest) : vrk_heap_best_fit(heap, smallest);
}

static bool is_releasable(const vrk_block *block)
{
    return block->heap->owner->style->backing->releasable_bytes(block, 1) > 0;
}

vrk_block *vrk_next_releasable(const vrk_heap *heap, const vrk_block *after)
{
    vrk_block *block = next_large_enough(heap, after);
    while (block && !is_releasable(block)) {
        block = next_large_enough(heap, block);
    }
    return block;
}

static bool heap_may_have_unproven(const vrk_heap *heap, size_t *budget)
{
    for (const vrk_block *block = NULL; (block = next_large_enough(heap, block));) {
        if (--*budget == 0 || (!vrk_block_is_idle(block) && is_releasable(block))) {
            return true;
        }
    }
    return false;
}

bool vrk_stream_may_have_unproven(const vrk_stream_state *stream, size_t budget)
{
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        if (--budget == 0 ||
            (!vrk_arena_is_held(arena) && (heap_may_have_unproven(&arena->heaps[0], &budget) ||
                                           heap_may_have_unproven(&arena->heaps[1], &budget)))) {
            return true;
        }
    }
    return !vrk_list_is_empty(&stream->waiting);
}

bool vrk_stream_has_unproven(const vrk_stream_state *stream)
{
    return vrk_stream_may_have_unproven(stream, SIZE_MAX);
}

/* A block may be pending on several graphs, and counts for the first that lives. */
static bool is_first_live_graph(const vrk_use *use)
{
    const vrk_use *first = use->block->uses;
    while (first && (!first->graph || first->graph->is_gone)) {
        first = first->next;
    }
    return first == use;
}

size_t vrk_graph_held_bytes(vrk_cache *cache)
{
    size_t bytes = 0;
    size_t steps = 0;
    VRK_EACH_ARENA_IN_TURNS (arena, cache, &steps) {
        bytes += vrk_arena_is_held(arena) && !arena->is_paused
                     ? vrk_arena_free_bytes(arena) + arena->pending_bytes
                     : 0;
    }
    VRK_LIST_EACH (vrk_tenant, tenant, &cache->tenants, link) {
        tenant->pending_on_graphs = 0;
    }
    VRK_LIST_EACH (vrk_use, use, &cache->graph_uses, link) {
        vrk_arena *arena = use->block->heap->owner;
        size_t held = is_first_live_graph(use) && !vrk_arena_is_held(arena) && !arena->is_paused
                          ? use->block->size
                          : 0;
        bytes += held;
        if (arena->tenant) {
            arena->tenant->pending_on_graphs += held;
        }
    }
    return bytes;
}
