/* Releasing idle memory before any shortage. */
#include "cache/supply/supply.h"

/* Ranges that their streams have left behind. A new stream takes one only if it is large enough. */
static bool is_left_behind(const vrk_heap *heap)
{
    const vrk_arena *arena = heap->owner;
    return heap->is_expandable && (arena->stream->is_released || arena->stream->wants_fence ||
                                   arena->own_graph || vrk_arena_is_abandoned(arena));
}

/* Nothing runs short of host memory before the host itself does, so a program whose sizes keep
 * growing would pin all of it. On the device only pages go, since releasing them takes no wait. */
void vrk_shed_surplus(const vrk_search *search)
{
    vrk_cache *cache = search->cache;
    bool is_host_visible = vrk_cache_is_host_visible(cache);
    if (search->capture ||
        !(is_host_visible || (cache->range_count > 0 && cache->policy->shares_memory)) ||
        vrk_cache_reserved(cache) < cache->next_shedding ||
        !vrk_cache_would_swell(cache, search->size)) {
        return;
    }
    vrk_reclaim(cache, is_host_visible ? (vrk_reclaim_rule){0}
                                       : (vrk_reclaim_rule){.spared_heap = search->heap,
                                                            .only_if = is_left_behind});
    cache->next_shedding = vrk_cache_reserved(cache) / 4 * 5;
}

/* The rest is garbage_collection_threshold, which takes first what was freed longest ago. */

static bool is_collected(const vrk_heap *heap)
{
    const vrk_arena *arena = heap->owner;
    return heap->is_large && !arena->is_paused &&
           (arena->pool == VRK_POOL_DEFAULT || vrk_arena_is_abandoned(arena)) &&
           !vrk_arena_is_held(arena) &&
           (!heap->is_expandable || arena->stream->cache->policy->collects_exactly);
}

/* The mean time at which the garbage was freed, or false if there is none. */
static bool mean_garbage_stamp(const vrk_cache *cache, uint64_t *mean)
{
    double sum = 0;
    uint64_t oldest = VRK_END_OF_TIME;
    size_t count = 0;
    VRK_EACH_HEAP (heap, cache) {
        for (const vrk_block *block = vrk_next_releasable(heap, NULL); block && is_collected(heap);
             block = vrk_next_releasable(heap, block)) {
            if (vrk_block_is_idle(block) && !vrk_block_is_reserve(block)) {
                sum += (double)block->freed_at;
                oldest = vrk_min(oldest, block->freed_at);
                count++;
            }
        }
    }
    *mean = count ? vrk_max((uint64_t)(sum / (double)count), oldest) : 0;
    return count > 0;
}

/* How far over the garbage collection threshold the cache is about to be. */
static size_t garbage_excess(const vrk_search *search)
{
    const vrk_cache *cache = search->cache;
    bool is_exact = cache->policy->collects_exactly;
    if (cache->settings.gc_threshold == 0 ||
        (cache->limit == VRK_UNLIMITED && (!is_exact || cache->kind != VRK_MEMORY_DEVICE))) {
        return 0;
    }
    size_t budget = cache->kind == VRK_MEMORY_DEVICE
                        ? vrk_min(cache->limit, cache->facts.total_bytes)
                        : cache->limit;
    size_t coming = is_exact ? vrk_usual_segment_size(search) : 0;
    return vrk_excess(vrk_cache_reserved(cache) + coming,
                      (size_t)(cache->settings.gc_threshold * (double)budget));
}

vrk_status vrk_collect_garbage(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    bool is_exact = cache->policy->collects_exactly;
    if (garbage_excess(search) == 0) {
        return VRK_OK;
    }
    VRK_TRY(search->may_wait ? cache->policy->wait_for_garbage(search) : VRK_OK);
    vrk_cache_begin_growth(cache);
    size_t excess;
    uint64_t mean;
    while ((excess = garbage_excess(search)) > 0 && mean_garbage_stamp(cache, &mean)) {
        vrk_reclaim_rule older_half = {
            .goal = is_exact ? excess : 0, .freed_before = mean + 1, .only_if = is_collected};
        if (vrk_reclaim(cache, older_half) == 0) {
            break;
        }
    }
    vrk_cache_end_growth(cache);
    return VRK_OK;
}
