/* Which free memory may leave its stream, and which lacks only a proof. */
#include "cache/order/order.h"

bool vrk_block_is_idle(const vrk_block *block)
{
    return block->freed_at <= block->heap->owner->stream->proven;
}

vrk_block *vrk_next_releasable(const vrk_heap *heap, const vrk_block *after)
{
    const vrk_style *style = heap->owner->style;
    size_t smallest = style->own_segment_unit ? style->own_segment_unit : VRK_SEGMENT_UNIT;
    vrk_block *block =
        after ? vrk_heap_next_fit(heap, after, smallest) : vrk_heap_best_fit(heap, smallest);
    while (block && style->backing->releasable_bytes(block, 1) == 0) {
        block = vrk_heap_next_fit(heap, block, smallest);
    }
    return block;
}

static bool heap_has_unproven(const vrk_heap *heap)
{
    const vrk_block *block = vrk_next_releasable(heap, NULL);
    while (block && vrk_block_is_idle(block)) {
        block = vrk_next_releasable(heap, block);
    }
    return block != NULL;
}

bool vrk_stream_has_unproven(const vrk_stream_state *stream)
{
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        if (!vrk_arena_is_held(arena) &&
            (heap_has_unproven(&arena->heaps[0]) || heap_has_unproven(&arena->heaps[1]))) {
            return true;
        }
    }
    return !vrk_list_is_empty(&stream->waiting);
}
