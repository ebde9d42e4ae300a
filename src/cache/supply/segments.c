/* Fixed segments: each is one allocation of the driver's, and goes back whole. */
#include "cache/supply/supply.h"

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
    size_t asked = search->arena->style->is_cached ? size : search->exact_size;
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

static vrk_status grow(vrk_search *search)
{
    return vrk_grow_segment(search, vrk_usual_segment_size(search));
}

static vrk_status grow_least(vrk_search *search)
{
    bool packs = search->arena->style->packs_segments;
    return vrk_grow_segment(search,
                            packs ? vrk_round_up(search->size, VRK_SEGMENT_UNIT) : search->size);
}

static size_t releasable_bytes(const vrk_block *block, size_t wanted)
{
    (void)wanted;
    return vrk_block_is_whole(block) ? block->size : 0;
}

static vrk_block *take_out(vrk_block *block, size_t wanted)
{
    (void)wanted;
    vrk_heap_unfile(block->heap, block);
    block->state = VRK_BLOCK_LEAVING;
    return block;
}

static void release(vrk_block *block)
{
    vrk_cache *cache = vrk_cache_of(block);
    vrk_segment *segment = block->segment;
    vrk_context *context = block->heap->owner->stream->context;
    VRK_UNLOCKED(cache, , release, context, cache->kind, segment->address, segment->size);
    vrk_note_reserved(block->heap, VRK_EVENT_SEGMENT_FREE, segment->address, segment->size);
    vrk_heap_remove_segment(block->heap, &cache->block_records, segment);
    vrk_slab_give(&cache->segment_records, segment);
}

const vrk_backing vrk_segment_backing = {false,    grow,   grow_least, releasable_bytes,
                                         take_out, release};
