/* Finding a block that may be used, and getting a heap more segments: idle ones, or new ones. */
#include "cache/internal.h"

size_t vrk_usual_segment_size(const vrk_search *search)
{
    return search->arena->style == VRK_STYLE_FIXED
               ? vrk_segment_size_for(search->size, &search->cache->settings)
               : search->size;
}

static bool suits(const vrk_search *search, const vrk_block *block)
{
    const vrk_settings *settings = &search->cache->settings;
    switch (search->arena->style) {
    case VRK_STYLE_EXPANDABLE:
        return true;
    case VRK_STYLE_SHAREABLE:
        return block->size == search->size;
    case VRK_STYLE_UNCACHED:
        return false;
    case VRK_STYLE_FIXED:
        break;
    }
    if (search->size >= settings->max_split_size) {
        return block->size - search->size < settings->max_non_split_rounding;
    }
    /* PyTorch refuses even the very segment that it would go on to allocate, and so grows
     * without end under a small max_split_size_mb. */
    return block->size < settings->max_split_size ||
           (!vrk_cache_is_compat(search->cache) && block->size <= vrk_usual_segment_size(search));
}

bool vrk_search_fit(vrk_search *search)
{
    vrk_block *block = vrk_heap_best_fit(search->heap, search->size);
    search->found = block && suits(search, block) ? block : NULL;
    return search->found != NULL;
}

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

static vrk_block *best_gift(const vrk_search *search, const vrk_heap *donor)
{
    size_t largest = largest_to_adopt(search, donor);
    for (vrk_block *block = vrk_heap_best_fit(donor, search->size); block && block->size <= largest;
         block = vrk_heap_next_fit(donor, block, search->size)) {
        if (!is_all_of_its_segment(block) || !suits(search, block)) {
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
    vrk_block *best = NULL;
    for (vrk_heap *heap = vrk_cache_next_heap(search->cache, NULL); heap;
         heap = vrk_cache_next_heap(search->cache, heap)) {
        vrk_block *gift = may_donate(search, heap) ? best_gift(search, heap) : NULL;
        if (gift && (!best || vrk_block_precedes(gift, best))) {
            best = gift;
        }
    }
    if (best) {
        best->heap->owner->reserved_bytes -= best->size;
        search->arena->reserved_bytes += best->size;
        best->freed_at = 0;
        vrk_heap_move_segment(best->heap, search->heap, best->segment);
    }
    search->found = best;
    return best != NULL;
}

void vrk_note_reserved(vrk_heap *heap, vrk_cache_event_kind kind, uintptr_t address, size_t size)
{
    vrk_arena *arena = heap->owner;
    vrk_cache *cache = arena->stream->cache;
    vrk_counters *counters = cache->counters;
    vrk_gauges *pool = &counters->by_size[heap->is_large];
    size_t segments = !heap->is_expandable;
    size_t oversize = segments && size >= cache->settings.max_split_size;
    if (kind == VRK_EVENT_SEGMENT_ALLOC || kind == VRK_EVENT_SEGMENT_MAP) {
        arena->reserved_bytes += size;
        counters->num_device_alloc++;
        VRK_RISE(counters, pool, reserved_bytes, size);
        VRK_RISE(counters, pool, segment, segments);
        vrk_gauge_rise(&counters->oversize_segments, oversize);
    } else {
        arena->reserved_bytes -= size;
        counters->num_device_free++;
        VRK_FALL(counters, pool, reserved_bytes, size);
        VRK_FALL(counters, pool, segment, segments);
        vrk_gauge_fall(&counters->oversize_segments, oversize);
    }
    if (cache->observer.notify) {
        vrk_cache_event event = {kind,        cache, address, size, arena->stream->handle,
                                 arena->pool, NULL,  NULL};
        cache->observer.notify(&event, cache->observer.user_data);
    }
}

vrk_status vrk_check_limit(vrk_search *search, size_t more)
{
    vrk_cache *cache = search->cache;
    size_t headroom = cache->kind == VRK_MEMORY_DEVICE ? cache->settings.headroom : 0;
    if (headroom > 0) {
        size_t free_bytes;
        vrk_status status;
        VRK_UNLOCKED(cache, status =, free_bytes, search->stream->context, &free_bytes);
        VRK_TRY(status);
        cache->limit =
            vrk_min(cache->set_limit, vrk_excess(vrk_cache_reserved(cache) + free_bytes, headroom));
    }
    search->needed = more;
    search->met_limit = more > vrk_excess(cache->limit, vrk_cache_reserved(cache));
    return search->met_limit ? VRK_ERROR_OUT_OF_MEMORY : VRK_OK;
}

/* Sets aside the records for a new segment, so that nothing can fail once the driver has given
 * it. `*spare_block` goes back to the slab, unused, just before the segment is added. */
vrk_segment *vrk_segment_prepare(vrk_cache *cache, void **spare_block)
{
    if (!vrk_slab_reserve(&cache->segment_records, 1) || !vrk_cache_reserve_blocks(cache, 2)) {
        return NULL;
    }
    *spare_block = vrk_slab_take(&cache->block_records);
    vrk_segment *segment = vrk_slab_take(&cache->segment_records);
    *segment = (vrk_segment){0};
    return segment;
}

vrk_status vrk_grow_segment(vrk_search *search, size_t size)
{
    vrk_cache *cache = search->cache;
    VRK_TRY(vrk_check_limit(search, size));
    void *spare_block;
    vrk_segment *segment = vrk_segment_prepare(cache, &spare_block);
    if (!segment) {
        return vrk_fail_host_memory();
    }
    /* With caching off, Compute Sanitizer should see each allocation's true end. */
    size_t asked = search->arena->style == VRK_STYLE_UNCACHED ? search->exact_size : size;
    vrk_status status;
    VRK_UNLOCKED(cache, status =, allocate, search->stream->context, cache->kind, asked,
                 &segment->address);
    vrk_slab_give(&cache->block_records, spare_block);
    if (status != VRK_OK) {
        vrk_slab_give(&cache->segment_records, segment);
        return status;
    }
    segment->size = size;
    search->found =
        vrk_heap_add_segment(search->heap, &cache->block_records, segment, cache->next_rank);
    cache->next_rank += size;
    vrk_note_reserved(search->heap, VRK_EVENT_SEGMENT_ALLOC, segment->address, size);
    return VRK_OK;
}

vrk_status vrk_grow(vrk_search *search)
{
    return search->heap->is_expandable ? vrk_grow_pages(search)
                                       : vrk_grow_segment(search, vrk_usual_segment_size(search));
}
