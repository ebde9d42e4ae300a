/* With compat:pytorch, the choices that PyTorch makes, flaws and all. It treats one division as
 * none, though it documents otherwise, and grows without end under a small max_split_size_mb. */
#include "cache/supply/supply.h"

/* The smallest free segment that is large enough alone, or else the largest oversize ones. */
static bool release_oversize(const vrk_search *search)
{
    vrk_cache *cache = search->cache;
    size_t max_split = cache->settings.max_split_size;
    size_t wanted = vrk_max(search->size, max_split);
    vrk_reclaim_rule one = {.goal = 1, .smallest = wanted, .only_heap = search->heap};
    size_t released = vrk_reclaim(cache, one);
    while (released < wanted && (one.smallest = vrk_heap_largest_free(search->heap)) >= max_split) {
        size_t bytes = vrk_reclaim(cache, one);
        if (bytes == 0) {
            break;
        }
        released += bytes;
    }
    return released >= wanted;
}

static vrk_status relieve_pressure(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    vrk_status status = VRK_ERROR_OUT_OF_MEMORY;
    if (search->capture) {
        return status;
    }
    if (!search->may_wait) {
        return vrk_own_policy.relieve_pressure(search); /* PyTorch has no such request */
    }
    if (cache->settings.max_split_size != VRK_UNLIMITED && !search->heap->is_expandable &&
        search->named) {
        VRK_TRY(vrk_wait_for_stream(search->stream));
        vrk_cache_begin_growth(cache);
        status = release_oversize(search) ? vrk_grow(search) : status;
        vrk_cache_end_growth(cache);
    }
    if (status != VRK_ERROR_OUT_OF_MEMORY) {
        return status;
    }
    cache->counters->num_alloc_retries++;
    VRK_TRY(vrk_cache_shrink(cache, 0, search->caller));
    vrk_cache_begin_growth(cache);
    vrk_reclaim(cache, (vrk_reclaim_rule){.claimant = search});
    status = vrk_grow(search);
    vrk_cache_end_growth(cache);
    return status;
}

/* PyTorch leans on the wait inside cudaFree, which is not promised. */
static vrk_status wait_for_all(vrk_search *search)
{
    return vrk_wait_where_useful(search->cache);
}

const vrk_policy vrk_pytorch_policy = {.polls_first = true,
                                       .maps_whole_pages = true,
                                       .wait_for_garbage = wait_for_all,
                                       .relieve_pressure = relieve_pressure};
