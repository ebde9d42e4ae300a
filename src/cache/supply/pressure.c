/* What happens when memory is short, over a threshold, or asked for back. */
#include "cache/internal.h"

/* Fixed segments all go, since a cached one that stays would only be cut up by smaller blocks.
 * Pages are alike, so no more of them go than are needed. */
static vrk_status reclaim_and_grow(vrk_search *search)
{
    vrk_reclaim_rule rule = {.last_heap = search->heap};
    vrk_status status = VRK_ERROR_OUT_OF_MEMORY;
    for (size_t factor = 1; status == VRK_ERROR_OUT_OF_MEMORY; factor *= 2) {
        const vrk_cache *cache = search->cache;
        size_t over_limit = vrk_excess(vrk_cache_reserved(cache) + search->needed, cache->limit);
        size_t shortfall = search->met_limit ? vrk_max(over_limit, 1) : search->needed;
        rule.goal = search->heap->is_expandable ? shortfall * factor : SIZE_MAX;
        size_t released = vrk_reclaim(search->cache, rule);
        if (vrk_search_fit(search)) {
            return VRK_OK;
        }
        if (released > 0) {
            status = vrk_grow(search);
        }
        if (released < rule.goal) {
            break;
        }
    }
    return status;
}

/* Habits that are wise while there is room, and not worth failing for. */
static vrk_status last_resort(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    if (search->arena->style == VRK_STYLE_FIXED &&
        (search->found = vrk_heap_best_fit(search->heap, search->size))) {
        return VRK_OK;
    }
    vrk_cache_retry_releases(cache);
    if (search->arena->style == VRK_STYLE_FIXED) {
        return vrk_grow_segment(search, vrk_round_up(search->size, VRK_SEGMENT_UNIT));
    }
    return vrk_grow(search);
}

static vrk_status with_growth(vrk_search *search, vrk_status (*attempt)(vrk_search *))
{
    vrk_cache_begin_growth(search->cache);
    vrk_status status = vrk_cache_poll(search->cache);
    if (status == VRK_OK && !vrk_search_fit(search)) {
        status = attempt(search);
    }
    vrk_cache_end_growth(search->cache);
    return status;
}

vrk_status vrk_relieve_pressure(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    size_t most = cache->kind == VRK_MEMORY_DEVICE ? cache->facts.total_bytes : SIZE_MAX;
    if (search->size > vrk_min(most, cache->limit)) {
        return VRK_ERROR_OUT_OF_MEMORY; /* hopeless, so the cache is left warm */
    }
    cache->counters->num_alloc_retries++;
    vrk_waiter waiter = {.cache = cache, .own_stream = search->stream};
    for (bool has_news = true; has_news;) {
        vrk_status status = with_growth(search, reclaim_and_grow);
        if (status != VRK_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        if (!search->may_wait) {
            break;
        }
        bool had_synced = waiter.has_synced;
        VRK_TRY(vrk_wait_for_memory(&waiter, &has_news));
        cache->counters->num_sync_all_streams += waiter.has_synced != had_synced;
    }
    return with_growth(search, last_resort);
}

/* The mean time at which the garbage was freed, or false if there is none. */
static bool mean_garbage_stamp(const vrk_cache *cache, uint64_t *mean)
{
    double sum = 0;
    uint64_t oldest = VRK_END_OF_TIME;
    size_t count = 0;
    for (vrk_heap *heap = vrk_cache_next_heap(cache, NULL); heap;
         heap = vrk_cache_next_heap(cache, heap)) {
        for (const vrk_block *block = vrk_next_releasable(heap, NULL);
             block && vrk_heap_is_garbage_collected(heap);
             block = vrk_next_releasable(heap, block)) {
            if (vrk_block_is_idle(block)) {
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
    bool is_compat = vrk_cache_is_compat(cache);
    if (cache->settings.gc_threshold == 0 ||
        (cache->limit == VRK_UNLIMITED && (is_compat || cache->kind != VRK_MEMORY_DEVICE))) {
        return 0;
    }
    size_t budget = cache->kind == VRK_MEMORY_DEVICE
                        ? vrk_min(cache->limit, cache->facts.total_bytes)
                        : cache->limit;
    size_t coming = is_compat ? 0 : vrk_usual_segment_size(search);
    return vrk_excess(vrk_cache_reserved(cache) + coming,
                      (size_t)(cache->settings.gc_threshold * (double)budget));
}

vrk_status vrk_collect_garbage(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    bool is_compat = vrk_cache_is_compat(cache);
    if (garbage_excess(search) == 0) {
        return VRK_OK;
    }
    /* PyTorch leans on the wait inside cudaFree, which is not promised. */
    if (search->may_wait && is_compat) {
        VRK_TRY(vrk_synchronize_where_useful(cache));
    } else if (search->may_wait && vrk_stream_has_unproven(search->stream)) {
        VRK_TRY(vrk_wait_for_stream(search->stream));
    }
    vrk_cache_begin_growth(cache);
    size_t excess;
    uint64_t mean;
    while ((excess = garbage_excess(search)) > 0 && mean_garbage_stamp(cache, &mean)) {
        vrk_reclaim_rule older_half = {
            .goal = is_compat ? 0 : excess, .freed_before = mean + 1, .only_garbage = true};
        if (vrk_reclaim(cache, older_half) == 0) {
            break;
        }
    }
    vrk_cache_end_growth(cache);
    return VRK_OK;
}

vrk_status vrk_cache_shrink(vrk_cache *cache, size_t target)
{
    vrk_waiter waiter = {.cache = cache, .syncs_first = target == 0};
    cache->counters->num_sync_all_streams += target == 0;
    for (bool has_news = true;;) {
        VRK_TRY(vrk_cache_poll(cache));
        vrk_cache_begin_growth(cache);
        size_t excess = vrk_excess(vrk_cache_reserved(cache), target);
        if (excess > 0) {
            vrk_reclaim(cache, (vrk_reclaim_rule){.goal = excess});
        }
        vrk_cache_sweep(cache);
        vrk_cache_end_growth(cache);
        if (!has_news || vrk_cache_reserved(cache) <= target) {
            return VRK_OK;
        }
        VRK_TRY(vrk_wait_for_memory(&waiter, &has_news));
    }
}

vrk_status vrk_cache_trim(vrk_cache *cache, size_t target)
{
    vrk_cache_lock(cache);
    vrk_status status = vrk_cache_shrink(cache, target);
    cache->refused_range = SIZE_MAX; /* whoever held the addresses may have let go */
    if (status == VRK_OK) {
        status = vrk_cache_retry_releases(cache);
    }
    vrk_cache_unlock(cache);
    return status == VRK_ERROR_SHUTTING_DOWN ? VRK_OK : status;
}
