/* Moving a free segment, once it is idle, to the stream that needs one. */
#include "cache/supply/supply.h"

static bool is_finished_with(const vrk_arena *arena)
{
    return arena->stream->is_released || arena->is_abandoned || arena->own_graph;
}

static bool may_donate(const vrk_search *search, const vrk_heap *heap)
{
    const vrk_arena *arena = heap->owner;
    if (heap == search->heap || heap->is_large != search->heap->is_large ||
        arena->style != search->arena->style || arena->searches > 0 ||
        arena->stream->context != search->stream->context || vrk_arena_is_held(arena)) {
        return false;
    }
    /* A range is all of a stream's memory, so one still in use keeps it. */
    return is_finished_with(arena) || (arena->pool == VRK_POOL_DEFAULT && !heap->is_expandable);
}

/* A larger segment is left to its stream, which would only have to replace it; and a graph
 * would keep all of it for life. */
static size_t largest_to_adopt(const vrk_search *search, const vrk_heap *donor)
{
    size_t usual = vrk_segment_size_for(search->size, &search->cache->settings);
    if (!is_finished_with(donor->owner)) {
        return usual + usual / 4;
    }
    return search->capture ? 2 * usual : SIZE_MAX;
}

static bool is_all_of_its_segment(const vrk_block *block)
{
    const vrk_block *next = block->next;
    return !block->prev && (!next || (next->state == VRK_BLOCK_VACANT && !next->next));
}

static vrk_block *best_candidate(const vrk_search *search, const vrk_heap *donor)
{
    size_t largest = largest_to_adopt(search, donor);
    for (vrk_block *block = vrk_heap_best_fit(donor, search->size); block && block->size <= largest;
         block = vrk_heap_next_fit(donor, block, search->size)) {
        if (!is_all_of_its_segment(block) || !search->arena->style->suits(search, block)) {
            continue;
        }
        if (vrk_block_is_idle(block)) {
            return block;
        }
        if (donor->owner->stream->fence_count == 0) {
            vrk_stream_want_fence(donor->owner->stream);
        }
    }
    return NULL;
}

bool vrk_adopt_idle(vrk_search *search)
{
    VRK_ASSERT_HELD(&search->cache->growth);
    vrk_block *best = NULL;
    VRK_EACH_HEAP (heap, search->cache) {
        vrk_block *candidate = may_donate(search, heap) ? best_candidate(search, heap) : NULL;
        if (candidate && (!best || vrk_block_precedes(candidate, best))) {
            best = candidate;
        }
    }
    if (best) {
        VRK_ASSERT(vrk_block_is_idle(best) && !vrk_arena_is_held(best->heap->owner));
        best->heap->owner->reserved_bytes -= best->size;
        search->arena->reserved_bytes += best->size;
        best->freed_at = 0;
        vrk_heap_move_segment(best->heap, search->heap, best->segment);
    }
    search->found = best;
    return best != NULL;
}
