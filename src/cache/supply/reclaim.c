/* Giving idle memory back to the driver: whole fixed segments, and whole pages of ranges. */
#include "cache/internal.h"
#include "heap/pages.h"

bool vrk_block_is_idle(const vrk_block *block)
{
    return block->freed_at <= block->heap->owner->stream->proven;
}

static bool is_releasable(const vrk_block *block)
{
    if (!block->heap->is_expandable) {
        return vrk_block_is_whole(block);
    }
    return vrk_range_pages_within(block, 1, vrk_cache_of(block)->granule).size > 0;
}

vrk_block *vrk_next_releasable(const vrk_heap *heap, const vrk_block *after)
{
    size_t smallest = heap->owner->style == VRK_STYLE_UNCACHED ? VRK_BLOCK_UNIT : VRK_SEGMENT_UNIT;
    vrk_block *block =
        after ? vrk_heap_next_fit(heap, after, smallest) : vrk_heap_best_fit(heap, smallest);
    while (block && !is_releasable(block)) {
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

size_t vrk_heap_busy_bytes(const vrk_heap *heap)
{
    size_t bytes = 0;
    bool is_pinned = vrk_arena_is_held(heap->owner);
    for (const vrk_block *block = vrk_next_releasable(heap, NULL); block;
         block = vrk_next_releasable(heap, block)) {
        /* Idle pages that are still here could not be unmapped during a capture. */
        bytes += is_pinned || heap->is_expandable || !vrk_block_is_idle(block) ? block->size : 0;
    }
    return bytes;
}

bool vrk_heap_is_garbage_collected(const vrk_heap *heap)
{
    const vrk_arena *arena = heap->owner;
    return heap->is_large && (arena->pool == VRK_POOL_DEFAULT || arena->is_abandoned) &&
           !vrk_arena_is_held(arena) &&
           !(heap->is_expandable && vrk_cache_is_compat(arena->stream->cache));
}

typedef struct harvest {
    vrk_cache *cache;
    vrk_reclaim_rule rule;
    bool may_unmap;
    size_t bytes;
    vrk_list leaving;
} harvest;

static bool covers_heap(const harvest *h, const vrk_heap *heap)
{
    const vrk_reclaim_rule *rule = &h->rule;
    return !vrk_arena_is_held(heap->owner) && (h->may_unmap || !heap->is_expandable) &&
           (!rule->only_heap || heap == rule->only_heap) &&
           (!rule->only_context || heap->owner->stream->context == rule->only_context) &&
           (!rule->only_garbage || vrk_heap_is_garbage_collected(heap));
}

static void pick(harvest *h, vrk_heap *heap, vrk_block *block)
{
    vrk_cache *cache = h->cache;
    if (!heap->is_expandable) {
        vrk_heap_unfile(heap, block);
        block->state = VRK_BLOCK_LEAVING;
    } else {
        vrk_span pages = vrk_range_pages_within(block, h->rule.goal - h->bytes, cache->granule);
        if (pages.size < block->size && !vrk_cache_reserve_blocks(cache, 2)) {
            return;
        }
        block = vrk_range_cut(heap, &cache->block_records, block, pages);
    }
    h->bytes += block->size;
    vrk_list_append(&h->leaving, &block->link);
}

static void pick_from_heap(harvest *h, vrk_heap *heap)
{
    if (!covers_heap(h, heap)) {
        return;
    }
    for (vrk_block *block = vrk_next_releasable(heap, NULL), *next;
         block && h->bytes < h->rule.goal; block = next) {
        next = vrk_next_releasable(heap, block);
        if (vrk_block_is_idle(block) && block->size >= h->rule.smallest &&
            (!h->rule.freed_before || block->freed_at < h->rule.freed_before)) {
            pick(h, heap, block);
        }
    }
}

static void release(vrk_cache *cache, vrk_block *block)
{
    vrk_heap *heap = block->heap;
    vrk_context *context = heap->owner->stream->context;
    vrk_segment *segment = block->segment;
    vrk_span span = {block->address, block->size};
    if (heap->is_expandable) {
        vrk_extent extent = vrk_range_extent(block, block->size, cache->granule);
        VRK_UNLOCKED(cache, , unmap, context, extent, true);
        vrk_note_reserved(heap, VRK_EVENT_SEGMENT_UNMAP, span.address, span.size);
        vrk_range_drop_if_empty(
            cache, vrk_range_vacate(heap, &cache->block_records, block, cache->granule));
    } else {
        VRK_UNLOCKED(cache, , release, context, cache->kind, span.address, span.size);
        vrk_note_reserved(heap, VRK_EVENT_SEGMENT_FREE, span.address, span.size);
        vrk_heap_remove_segment(heap, &cache->block_records, segment);
        vrk_slab_give(&cache->segment_records, segment);
    }
}

vrk_status vrk_cache_retry_releases(vrk_cache *cache)
{
    vrk_captures *captures = &cache->allocator->captures;
    vrk_cache_unlock(cache);
    vrk_captures_sweep(captures);
    bool may_unmap = vrk_captures_lock_out(captures, VRK_EVERY_DEVICE);
    vrk_status status =
        cache->driver->ops.retry_releases(cache->driver, may_unmap ? cache->device : VRK_NO_DEVICE);
    if (may_unmap) {
        vrk_captures_let_in(captures);
    }
    vrk_cache_lock(cache);
    return status;
}

size_t vrk_reclaim(vrk_cache *cache, vrk_reclaim_rule rule)
{
    vrk_captures *captures = &cache->allocator->captures;
    harvest h = {.cache = cache, .rule = rule};
    h.rule.goal = rule.goal ? rule.goal : SIZE_MAX;
    vrk_list_init(&h.leaving);
    if (cache->range_count > 0) {
        vrk_cache_unlock(cache);
        h.may_unmap = vrk_captures_lock_out(captures, VRK_EVERY_DEVICE);
        vrk_cache_lock(cache);
    }
    for (vrk_heap *heap = vrk_cache_next_heap(cache, NULL); heap;
         heap = vrk_cache_next_heap(cache, heap)) {
        if (heap != rule.last_heap) {
            pick_from_heap(&h, heap);
        }
    }
    if (rule.last_heap) {
        pick_from_heap(&h, rule.last_heap);
    }
    VRK_LIST_EACH (vrk_block, block, &h.leaving, link) {
        release(cache, block);
    }
    if (h.may_unmap) {
        vrk_cache_unlock(cache);
        vrk_captures_let_in(captures);
        vrk_cache_lock(cache);
    }
    return h.bytes;
}
