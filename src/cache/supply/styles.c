/* The styles of arena: which one a request gets, and which free blocks it will take. */
#include "cache/supply/supply.h"

size_t vrk_usual_segment_size(const vrk_search *search)
{
    return search->arena->style->packs_segments
               ? vrk_segment_size_for(search->size, &search->cache->settings)
               : search->size;
}

bool vrk_search_fit(vrk_search *search)
{
    vrk_block *block = vrk_heap_best_fit(search->heap, search->size);
    search->found = block && search->arena->style->suits(search, block) ? block : NULL;
    return search->found != NULL;
}

static bool respects_max_split(const vrk_search *search, const vrk_block *block)
{
    const vrk_cache *cache = search->cache;
    if (search->size >= cache->settings.max_split_size) {
        return block->size - search->size < cache->settings.max_non_split_rounding;
    }
    return block->size < cache->settings.max_split_size ||
           (cache->policy->reuses_own_oversize && block->size <= vrk_usual_segment_size(search));
}

static bool is_large_enough(const vrk_search *search, const vrk_block *block)
{
    return block->size >= search->size;
}

static bool is_cached_and_exact(const vrk_search *search, const vrk_block *block)
{
    return search->arena->style->is_cached && block->size == search->size;
}

const vrk_style vrk_fixed_style = {.backing = &vrk_segment_backing,
                                   .is_cached = true,
                                   .packs_segments = true,
                                   .suits = respects_max_split};
const vrk_style vrk_expandable_style = {
    .backing = &vrk_page_backing, .is_cached = true, .suits = is_large_enough};
static const vrk_style uncached = {.backing = &vrk_segment_backing,
                                   .own_segment_unit = VRK_BLOCK_UNIT,
                                   .suits = is_cached_and_exact};
/* The driver packs smaller allocations together, and IPC would expose the neighbours. */
static const vrk_style shareable = {.backing = &vrk_segment_backing,
                                    .own_segment_unit = VRK_SEGMENT_UNIT,
                                    .is_cached = true,
                                    .suits = is_cached_and_exact};

/* What the virtual memory calls do during a capture is not documented. */
bool vrk_can_expand(const vrk_cache *cache, bool is_capturing)
{
    return !is_capturing && !cache->cannot_expand && cache->kind == VRK_MEMORY_DEVICE;
}

const vrk_style *vrk_style_for(const vrk_cache *cache, bool is_capturing, uint64_t flags)
{
    if (!cache->settings.caching && !is_capturing) {
        return &uncached;
    }
    if (flags & VRK_ALLOC_SHAREABLE) {
        return &shareable;
    }
    return cache->settings.expandable && vrk_can_expand(cache, is_capturing) ? &vrk_expandable_style
                                                                             : &vrk_fixed_style;
}

void vrk_cache_choose_style(vrk_cache *cache)
{
    cache->usual_style = vrk_style_for(cache, false, 0);
    vrk_streams_close_fast_path(cache);
}
