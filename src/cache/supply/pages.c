/* Expandable segments: reserving address ranges, and mapping pages into them. */
#include "heap/pages.h"
#include "cache/supply/aliases.h"

#include "heap/sizes.h"

#include <stdlib.h>

/* A range has twice the device's memory, so that holes seldom exhaust it. Every so many ranges
 * that is halved, so that hundreds of streams still fit the process's 128 TiB of addresses. */
enum {
    RANGES_PER_HALVING = 16,
    MOST_HALVINGS = 7,
    SMALL_RANGE_SHIFT = 4
};

#define LARGEST_RANGE (1024 * VRK_GIB)

/* A driver that refuses even this much has no use for ranges. */
#define MODEST_RANGE VRK_GIB

static void warn(vrk_cache *cache, const char *what, const char *why)
{
    vrk_cache_unlock(cache);
    vrk_warn(cache->allocator->warner, "device %d %s%s", cache->device, what, why);
    vrk_cache_lock(cache);
}

vrk_status vrk_give_up_expanding(vrk_cache *cache, const char *reason)
{
    cache->cannot_expand = true;
    vrk_cache_choose_style(cache);
    warn(cache, "cannot have expandable segments, and uses fixed ones: ", reason);
    return VRK_ERROR_NOT_SUPPORTED;
}

static size_t preferred_range_size(const vrk_search *search)
{
    const vrk_cache *cache = search->cache;
    size_t halvings = vrk_min(cache->range_count / RANGES_PER_HALVING, MOST_HALVINGS);
    size_t size = vrk_min(2 * cache->facts.total_bytes, LARGEST_RANGE) >> halvings;
    return search->heap->is_large ? size : size >> SMALL_RANGE_SHIFT;
}

static vrk_status reserve_for_one_block(const vrk_search *search, vrk_segment *range)
{
    vrk_status status;
    range->size =
        vrk_round_up(vrk_max(search->size, search->arena->range_size), search->cache->granule);
    VRK_UNLOCKED(search->cache, status =, reserve, search->stream->context, range->size,
                 &range->address);
    return status == VRK_ERROR_OUT_OF_MEMORY
               ? vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                          "the driver will not reserve %s of addresses for the block",
                          vrk_bytes(range->size).text)
               : status;
}

/* Emptying the cache would not cure a refusal, so this asks for less instead. */
static vrk_status reserve_addresses(vrk_search *search, vrk_segment *range)
{
    vrk_cache *cache = search->cache;
    size_t least = vrk_round_up(search->size, cache->granule);
    size_t size = preferred_range_size(search);
    bool was_refused = false;
    while (least < cache->refused_range) {
        while (size >= cache->refused_range) {
            size /= 2;
        }
        range->size = size = vrk_max(least, size & ~(cache->granule - 1));
        vrk_status status;
        VRK_UNLOCKED(cache, status =, reserve, search->stream->context, size, &range->address);
        if (status == VRK_OK && was_refused) {
            warn(cache, "refuses large address ranges, so expandable segments use smaller ones",
                 "");
        }
        if (status == VRK_OK || vrk_is_fatal(status) || status == VRK_ERROR_CONTEXT_LOST ||
            (search->capture && status != VRK_ERROR_OUT_OF_MEMORY)) {
            return status;
        }
        cache->refused_range = size;
        was_refused = true;
    }
    if (least <= MODEST_RANGE && cache->range_count == 0) {
        return vrk_give_up_expanding(cache, "the driver will not reserve addresses");
    }
    warn(cache, "refuses large address ranges, so some blocks get fixed segments", "");
    return VRK_ERROR_NOT_SUPPORTED;
}

static vrk_status add_range(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    void *spare_block;
    vrk_segment *range = vrk_segment_prepare(cache, &spare_block);
    if (!range) {
        return vrk_fail_host_memory();
    }
    vrk_status status = search->arena->style->has_own_arena ? reserve_for_one_block(search, range)
                                                            : reserve_addresses(search, range);
    if (status == VRK_OK &&
        !(range->granules = calloc(range->size / cache->granule, sizeof *range->granules))) {
        VRK_UNLOCKED(cache, , unreserve, search->stream->context, range->address, range->size);
        status = vrk_fail_host_memory();
    }
    vrk_slab_give(&cache->block_records, spare_block);
    if (status != VRK_OK) {
        vrk_slab_give(&cache->segment_records, range);
        return status;
    }
    vrk_heap_add_segment(search->heap, &cache->block_records, range, cache->next_rank);
    cache->next_rank += range->size;
    cache->range_count++;
    return VRK_OK;
}

static void drop_range_if_empty(vrk_cache *cache, vrk_block *vacancy)
{
    if (!vrk_block_is_whole(vacancy)) {
        return;
    }
    vrk_segment range = *vacancy->segment;
    vrk_segment *record = vacancy->segment;
    vrk_context *context = vacancy->heap->owner->stream->context;
    vrk_heap_remove_segment(vacancy->heap, &cache->block_records, record);
    vrk_slab_give(&cache->segment_records, record);
    cache->range_count--;
    free(range.granules);
    VRK_UNLOCKED(cache, , unreserve, context, range.address, range.size);
}

vrk_mapping vrk_mapping_for(const vrk_cache *cache, bool may_unmap)
{
    bool is_exportable = cache->settings.exportable_pages;
    size_t unit = is_exportable ? cache->export_granule : cache->granule;
    return (vrk_mapping){.page_size = vrk_max(cache->settings.page_size & ~(unit - 1), unit),
                         .peers = cache->peers | cache->page_peers,
                         .is_exportable = is_exportable,
                         .may_be_aliased = cache->settings.max_reserved_ratio > 0,
                         .may_unmap = may_unmap};
}

typedef struct gap {
    vrk_block *vacancy; /* stays as it is while the growth mutex is held */
    vrk_extent extent;
} gap;

/* A growth that runs out has first taken all that was free, which may fail a neighbour. During a
 * capture its pages could not even be given back. */
static vrk_status check_room(vrk_driver *driver, vrk_context *context, size_t bytes)
{
    size_t free_bytes;
    VRK_TRY(driver->ops.free_bytes(driver, context, &free_bytes));
    return bytes <= free_bytes ? VRK_OK : VRK_ERROR_OUT_OF_MEMORY;
}

/* Maps all the gaps or none, but that during a capture what is mapped must stay. `*mapped` counts
 * them. The cache is not locked. */
static vrk_status map_gaps(const vrk_search *search, vrk_map_plan plan, const gap *gaps,
                           vrk_mapping mapping, size_t *mapped)
{
    const vrk_cache *cache = search->cache;
    vrk_driver *driver = cache->driver;
    vrk_context *context = search->stream->context;
    mapping.may_unmap = vrk_lockout_begin(cache->allocator, VRK_EVERY_DEVICE);
    bool asks_first = !mapping.may_unmap ||
                      (plan.missing_bytes > mapping.page_size && !cache->facts.is_integrated);
    vrk_status status = !asks_first ? VRK_OK : check_room(driver, context, plan.missing_bytes);
    while (status == VRK_OK && *mapped < plan.vacancy_count) {
        status = driver->ops.map(driver, context, gaps[*mapped].extent, &mapping);
        *mapped += status == VRK_OK;
    }
    if (mapping.may_unmap) {
        while (status != VRK_OK && *mapped > 0) {
            driver->ops.unmap(driver, context, gaps[--*mapped].extent, true);
        }
        vrk_lockout_end(cache->allocator);
    }
    return status;
}

static bool maps_whole_pages(const vrk_search *search)
{
    return search->cache->policy->maps_whole_pages && !search->arena->style->has_own_arena &&
           !search->resized;
}

static size_t page_size_for(const vrk_search *search)
{
    const vrk_cache *cache = search->cache;
    if (!maps_whole_pages(search)) {
        return vrk_mapping_for(cache, false).page_size;
    }
    size_t size = search->heap->is_large ? cache->settings.large_segment_size : VRK_SEGMENT_UNIT;
    return vrk_max(size & ~(cache->granule - 1), cache->granule);
}

static vrk_status map_plan(vrk_search *search, vrk_map_plan plan)
{
    vrk_cache *cache = search->cache;
    gap *gaps = calloc(plan.vacancy_count, sizeof *gaps);
    if (!gaps || !vrk_cache_reserve_blocks(cache, 2)) {
        free(gaps);
        drop_range_if_empty(cache, plan.first);
        return vrk_fail_host_memory();
    }
    size_t count = 0;
    for (vrk_block *block = plan.first; count < plan.vacancy_count; block = block->next) {
        if (block->state == VRK_BLOCK_VACANT) {
            size_t size = vrk_min(block->size, plan.end - block->address);
            gaps[count++] = (gap){block, vrk_range_extent(block, size, cache->granule)};
        }
    }
    vrk_mapping mapping = vrk_mapping_for(cache, false);
    mapping.will_be_exported = search->arena->style->is_exportable;
    mapping.is_exportable |= mapping.will_be_exported;
    mapping.page_size = mapping.will_be_exported ? plan.missing_bytes : page_size_for(search);
    void *spare_block = vrk_slab_take(&cache->block_records);
    size_t mapped = 0;
    vrk_status status = vrk_check_limit(search, plan.missing_bytes);
    if (status == VRK_OK) {
        vrk_cache_unlock(cache);
        status = map_gaps(search, plan, gaps, mapping, &mapped);
        vrk_cache_lock(cache);
    }
    vrk_slab_give(&cache->block_records, spare_block);
    for (size_t i = 0; i < mapped; i++) {
        vrk_extent extent = gaps[i].extent;
        vrk_range_fill(search->heap, &cache->block_records, gaps[i].vacancy, extent.size,
                       mapping.page_size, cache->granule);
        vrk_note_reserved(search->heap, VRK_EVENT_SEGMENT_MAP, extent.address, extent.size);
    }
    free(gaps);
    if (status != VRK_OK && mapped == 0) {
        drop_range_if_empty(cache, plan.first);
    }
    return status;
}

vrk_status vrk_learn_granule(vrk_cache *cache, vrk_context *context)
{
    if (cache->granule) {
        return VRK_OK;
    }
    vrk_granules granules;
    vrk_status status;
    VRK_UNLOCKED(cache, status =, granule, context, &granules);
    VRK_TRY(status);
    cache->granule = granules.least;
    cache->export_granule = granules.for_export;
    return VRK_OK;
}

/* What the driver does in a capture says nothing of other times, and one block's needs nothing of
 * other blocks. */
static vrk_status take_note_of_refusal(const vrk_search *search, vrk_status status)
{
    vrk_cache *cache = search->cache;
    if (search->arena->style->has_own_arena || search->resized) {
        return status;
    }
    if (search->capture && (status == VRK_ERROR_NOT_SUPPORTED || status == VRK_ERROR_DRIVER ||
                            status == VRK_ERROR_CAPTURE)) {
        cache->cannot_expand_in_captures = true;
        warn(cache, "cannot map pages during a capture, so graphs get fixed segments: ",
             vrk_error_draft());
        return VRK_ERROR_NOT_SUPPORTED;
    }
    return status == VRK_ERROR_NOT_SUPPORTED ? vrk_give_up_expanding(cache, vrk_error_draft())
                                             : status;
}

vrk_status vrk_grow_top(vrk_search *search, size_t bytes)
{
    const vrk_block *frontier = search->heap->frontier;
    if (frontier->size < bytes) {
        return VRK_ERROR_OUT_OF_MEMORY;
    }
    return map_plan(search,
                    (vrk_map_plan){(vrk_block *)frontier, frontier->address + bytes, bytes, 1});
}

static vrk_status map_after_block(vrk_search *search)
{
    const vrk_block *block = vrk_resized_block(search);
    if (!block) {
        return VRK_ERROR_INVALID_POINTER;
    }
    vrk_map_plan plan = block->size < search->size
                            ? vrk_range_plan_growth(block, search->size, search->cache->granule)
                            : (vrk_map_plan){0};
    return plan.first ? map_plan(search, plan) : vrk_fail_to_grow();
}

static vrk_status map_somewhere(vrk_search *search)
{
    vrk_map_plan plan =
        maps_whole_pages(search)
            ? vrk_range_plan_lowest(search->heap, search->size, page_size_for(search))
            : vrk_range_plan_map(search->heap, search->size, search->cache->granule);
    if (plan.first) {
        return take_note_of_refusal(search, map_plan(search, plan));
    }
    vrk_status status = add_range(search);
    return status == VRK_ERROR_NOT_SUPPORTED ? status : take_note_of_refusal(search, status);
}

static vrk_status grow(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    if (cache->allocator->opens_pages && !cache->page_peers) {
        vrk_status status = vrk_open_pages(cache);
        VRK_TRY(status == VRK_ERROR_NOT_SUPPORTED && search->arena->style->has_own_arena ? VRK_OK
                                                                                         : status);
    }
    VRK_TRY(take_note_of_refusal(search, vrk_learn_granule(cache, search->stream->context)));
    if (search->size > cache->facts.total_bytes) {
        search->needed = search->size;
        return VRK_ERROR_OUT_OF_MEMORY; /* spare the driver a mapping that must fail */
    }
    if (search->arena->style->is_exportable) {
        search->size = vrk_round_up(search->size, cache->export_granule);
    }
    /* While the lock is let go, another thread on this stream may take part of the plan. */
    while (!vrk_search_fit(search)) {
        VRK_TRY(search->resized ? map_after_block(search) : map_somewhere(search));
    }
    return VRK_OK;
}

static size_t releasable_bytes(const vrk_block *block, size_t wanted)
{
    return vrk_range_pages_within(block, wanted, vrk_cache_of(block)->granule).size;
}

static vrk_block *take_out(vrk_block *block, size_t wanted)
{
    vrk_cache *cache = vrk_cache_of(block);
    vrk_span pages = vrk_range_pages_within(block, wanted, cache->granule);
    if (pages.size < block->size && !vrk_cache_reserve_blocks(cache, 2)) {
        return NULL;
    }
    return vrk_range_cut(block->heap, &cache->block_records, block, pages);
}

static void release(vrk_block *block)
{
    vrk_cache *cache = vrk_cache_of(block);
    vrk_heap *heap = block->heap;
    vrk_extent extent = vrk_range_extent(block, block->size, cache->granule);
    vrk_aliases_forget(heap->owner, (vrk_span){extent.address, extent.size});
    if (!heap->owner->is_paused) {
        VRK_UNLOCKED(cache, , unmap, heap->owner->stream->context, extent, true);
    }
    vrk_note_reserved(heap, VRK_EVENT_SEGMENT_UNMAP, extent.address, extent.size);
    vrk_block *vacancy = vrk_range_vacate(heap, &cache->block_records, block, cache->granule);
    vrk_slices_drop(vacancy->segment, true);
    drop_range_if_empty(cache, vacancy);
}

const vrk_backing vrk_page_backing = {true, grow, grow, releasable_bytes, take_out, release};
