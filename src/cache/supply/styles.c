/* The styles of arena: which one a request gets, and which free blocks it will take. */
#include "cache/supply/supply.h"

size_t vrk_usual_segment_size(const vrk_search *search)
{
    return search->arena->style->packs_segments
               ? vrk_segment_size_for(search->size, &search->cache->settings)
               : search->size;
}

static bool fit_growth(vrk_search *search)
{
    const vrk_block *block = vrk_resized_block(search);
    bool fits = block && vrk_block_is(block->next, VRK_BLOCK_FREE) &&
                block->size + block->next->size >= search->size;
    search->found = fits ? block->next : NULL;
    return fits;
}

bool vrk_search_fit(vrk_search *search)
{
    if (search->resized) {
        return fit_growth(search);
    }
    vrk_block *block = vrk_heap_best_fit(search->heap, search->size);
    search->found = block && search->arena->style->suits(search, block) ? block : NULL;
    return search->found != NULL;
}

static bool respects_max_split(const vrk_search *search, const vrk_block *block)
{
    const vrk_cache *cache = search->cache;
    if (search->arena->small_max == 0) {
        return true; /* a reserve is there to be cut up */
    }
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
static const vrk_style resizable = {.backing = &vrk_page_backing,
                                    .is_cached = true,
                                    .has_own_arena = true,
                                    .suits = is_large_enough};
/* Another process, or NCCL, may keep the page after we let go, so it never serves a second block.
 */
static const vrk_style exportable = {.backing = &vrk_page_backing,
                                     .own_segment_unit = VRK_SEGMENT_UNIT,
                                     .is_cached = true,
                                     .has_own_arena = true,
                                     .is_exportable = true,
                                     .suits = is_large_enough};

bool vrk_can_expand(const vrk_cache *cache, bool is_capturing)
{
    return !(is_capturing && cache->cannot_expand_in_captures) && !cache->cannot_expand &&
           cache->kind == VRK_MEMORY_DEVICE;
}

const vrk_style *vrk_style_for(const vrk_cache *cache, bool is_capturing,
                               const vrk_alloc_options *options)
{
    if (options->max_size || options->flags & VRK_ALLOC_EXPORTABLE) {
        return options->max_size ? &resizable : &exportable;
    }
    if (!cache->settings.caching && !is_capturing) {
        return &uncached;
    }
    if (options->flags & VRK_ALLOC_SHAREABLE) {
        return &shareable;
    }
    return cache->settings.expandable && vrk_can_expand(cache, is_capturing) ? &vrk_expandable_style
                                                                             : &vrk_fixed_style;
}

void vrk_cache_choose_style(vrk_cache *cache)
{
    cache->usual_style = vrk_style_for(cache, false, &vrk_plain_options);
    vrk_streams_close_fast_path(cache);
}
