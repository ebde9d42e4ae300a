/* Moving a free segment, once it is idle, to the stream that needs one. */
#include "cache/supply/supply.h"

/* A stream that is destroyed unreleased cannot be told from one that rests. It is taken to be gone
 * when the cache has swollen, and a stream with no memory yet has come to take its place. */
static bool suspects_streams_of_leaving(const vrk_search *search)
{
    return vrk_list_is_empty(&search->heap->segments) &&
           vrk_cache_would_swell(search->cache, search->size);
}

static bool is_finished_with(const vrk_search *search, const vrk_arena *arena)
{
    return arena->stream->is_released || vrk_arena_is_abandoned(arena) || arena->own_graph ||
           (arena->pool == VRK_POOL_DEFAULT && suspects_streams_of_leaving(search));
}

/* An arena with a call under way gives nothing, so neither does the search's own. */
static bool may_donate(const vrk_search *search, const vrk_heap *heap)
{
    const vrk_arena *arena = heap->owner;
    if (arena->style != search->arena->style || arena->style->has_own_arena ||
        !vrk_list_is_empty(&arena->aliases) || (arena->tenant && arena->tenant->pool->is_paused) ||
        arena->references > 0 || arena->stream->context != search->stream->context ||
        vrk_arena_is_held(arena)) {
        return false;
    }
    /* A range is all of a stream's memory, so one still in use keeps it. */
    return is_finished_with(search, arena) ||
           (arena->pool == VRK_POOL_DEFAULT && !heap->is_expandable);
}

/* A larger segment is left to its stream, which would only have to replace it; and a graph
 * would keep all of it for life. A range had all the blocks of its last graph, so it is compared
 * with all that this one has. */
static size_t largest_to_adopt(const vrk_search *search, const vrk_heap *donor)
{
    size_t usual = vrk_segment_size_for(search->size, &search->cache->settings);
    if (!is_finished_with(search, donor->owner)) {
        return usual + usual / 4;
    }
    size_t taken = donor->is_expandable ? search->heap->taken_bytes : 0;
    return search->capture && !search->is_last_resort ? 2 * (usual + taken) : SIZE_MAX;
}

static bool is_all_of_its_segment(const vrk_block *block)
{
    const vrk_block *next = block->next;
    return !block->prev && (!next || (next->state == VRK_BLOCK_VACANT && !next->next));
}

static void ask_for_proof(vrk_search *search, vrk_stream_state *donor)
{
    if (donor->fence_count > 0) {
        return;
    }
    if (donor->wants_fence && !donor->is_registered && suspects_streams_of_leaving(search)) {
        search->unproven = search->stream->whole;
    }
    search->has_asked |= !donor->wants_fence;
    vrk_stream_want_fence(donor);
}

static vrk_block *best_candidate(vrk_search *search, const vrk_heap *donor, size_t smallest)
{
    size_t largest = vrk_min(largest_to_adopt(search, donor), vrk_pool_room(search->arena));
    size_t budget = vrk_search_budget(search->size);
    bool has_unproven = false;
    /* A range's top comes last, whatever its size. */
    for (vrk_block *block = vrk_heap_best_fit(donor, smallest);
         block && (block->size <= largest || donor->is_expandable) && budget-- > 0;
         block = vrk_heap_next_fit(donor, block, smallest)) {
        if (block->size > largest || vrk_block_is_reserve(block) || !is_all_of_its_segment(block) ||
            !(donor->is_expandable ? block->segment->size >= search->size
                                   : search->arena->style->suits(search, block))) {
            continue;
        }
        if (vrk_block_is_idle(block)) {
            return block;
        }
        if (!has_unproven) {
            ask_for_proof(search, donor->owner->stream);
        }
        has_unproven = true;
    }
    return NULL;
}

static vrk_block *smallest_on_offer(vrk_search *search, size_t smallest)
{
    vrk_block *best = NULL;
    size_t budget = vrk_search_budget(search->size);
    VRK_LIST_ROTATE (vrk_arena, donor, &search->cache->donors, donor_link, budget) {
        vrk_heap *heap = &donor->heaps[search->heap->is_large];
        vrk_block *candidate =
            may_donate(search, heap) ? best_candidate(search, heap, smallest) : NULL;
        if (candidate && (!best || vrk_block_precedes(candidate, best))) {
            best = candidate;
        }
    }
    return best;
}

/* No page can be released during a capture, so a range that is too small is worth having, to be
 * grown. This gives the largest, if that beats what the heap would grow otherwise. */
static vrk_block *range_to_grow(vrk_search *search)
{
    vrk_block *best = NULL;
    size_t size = search->heap->top ? search->heap->top->size : 0;
    for (vrk_block *larger; (larger = smallest_on_offer(search, size + VRK_BLOCK_UNIT));) {
        best = larger;
        size = larger->size;
    }
    return best;
}

bool vrk_adopt_idle(vrk_search *search)
{
    VRK_ASSERT_HELD(&search->cache->growth);
    VRK_ASSERT(search->arena->references > 0);
    vrk_block *best = smallest_on_offer(search, search->size);
    if (!best && search->capture && search->heap->is_expandable) {
        best = range_to_grow(search);
    }
    if (best) {
        VRK_ASSERT(vrk_block_is_idle(best) && !vrk_arena_is_held(best->heap->owner));
        vrk_arena_set_reserved(best->heap->owner, best->heap->owner->reserved_bytes - best->size);
        vrk_arena_set_reserved(search->arena, search->arena->reserved_bytes + best->size);
        best->freed_at = 0;
        best->segment->is_reserve = false;
        vrk_heap_move_segment(best->heap, search->heap, best->segment);
    }
    return vrk_search_fit(search);
}
