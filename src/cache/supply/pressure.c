/* What happens when memory is short, or is asked for back. */
#include "cache/supply/supply.h"

/* At a pool's own limit, no other memory would help. */
static const vrk_tenant *tenant_at_limit(const vrk_search *search)
{
    return search->met_pool_limit ? search->arena->tenant : NULL;
}

/* Fixed segments all go, since a cached one that stays would only be cut up by smaller blocks.
 * Pages are alike, so no more of them go than are needed. */
static vrk_status reclaim_and_grow(vrk_search *search)
{
    vrk_reclaim_rule rule = {.last_heap = search->heap};
    vrk_status status = VRK_ERROR_OUT_OF_MEMORY;
    for (size_t factor = 1; status == VRK_ERROR_OUT_OF_MEMORY; factor *= 2) {
        const vrk_cache *cache = search->cache;
        size_t over_limit =
            search->met_pool_limit
                ? vrk_excess(search->needed, vrk_pool_room(search->arena))
                : vrk_excess(vrk_cache_reserved(cache) + search->needed, cache->limit);
        rule.only_tenant = tenant_at_limit(search);
        size_t shortfall = search->met_limit ? vrk_max(over_limit, 1) : search->needed;
        rule.goal = search->heap->is_expandable ? shortfall * factor : SIZE_MAX;
        size_t released = vrk_reclaim(search->cache, rule);
        if (vrk_search_fit(search)) {
            return VRK_OK;
        }
        if (released > 0) {
            status = vrk_grow(search);
        }
        /* Past the pool's limit there may be the device's. */
        if (released < rule.goal && rule.only_tenant == tenant_at_limit(search)) {
            break;
        }
    }
    return status;
}

/* Whether the live blocks leave enough, were all the rest released. */
static bool might_fit(const vrk_search *search)
{
    const vrk_tenant *tenant = search->arena->tenant;
    size_t allocated = vrk_gauge_now(&search->cache->counters->all.allocated_bytes);
    size_t size = vrk_min(search->size, search->needed);
    return size <= vrk_excess(search->cache->set_limit, allocated) &&
           (search->cache->kind != VRK_MEMORY_DEVICE ||
            size <= vrk_excess(search->cache->facts.total_bytes, allocated)) &&
           (!tenant || size <= vrk_excess(tenant->pool->limit, vrk_gauge_now(&tenant->allocated)));
}

/* Takes the reserves, and what is not yet idle: another thread that keeps using a little of a free
 * block keeps all of it from being proven so. */
static vrk_status claim_and_grow(vrk_search *search)
{
    if (vrk_reclaim(search->cache,
                    (vrk_reclaim_rule){.only_tenant = tenant_at_limit(search),
                                       .takes_all = might_fit(search),
                                       .claimant = search->may_wait ? search : NULL}) == 0) {
        return VRK_ERROR_OUT_OF_MEMORY;
    }
    /* The same proofs may have freed more. */
    vrk_reclaim(search->cache, (vrk_reclaim_rule){.only_tenant = tenant_at_limit(search)});
    return vrk_search_fit(search) ? VRK_OK : vrk_grow(search);
}

static bool is_left_by_a_graph(const vrk_heap *heap)
{
    return vrk_is_capturing_state(heap->owner->stream);
}

/* Habits that are wise while there is room, and not worth failing for. */
static vrk_status last_resort(vrk_search *search)
{
    const vrk_style *style = search->arena->style;
    if (style->packs_segments && (search->found = vrk_heap_best_fit(search->heap, search->size))) {
        return VRK_OK;
    }
    search->is_last_resort = true;
    if (search->capture && search->heap->is_expandable && vrk_adopt_idle(search)) {
        return VRK_OK;
    }
    if (search->capture && might_fit(search)) {
        /* Some driver may hold that against the capture, which is about to fail anyway. */
        vrk_reclaim(search->cache, (vrk_reclaim_rule){.only_tenant = tenant_at_limit(search),
                                                      .only_if = is_left_by_a_graph,
                                                      .risks_captures = true});
    }
    vrk_cache_retry_releases(search->cache);
    return style->backing->grow_least(search);
}

static vrk_status with_growth(vrk_search *search, vrk_status (*attempt)(vrk_search *))
{
    vrk_cache_begin_growth(search->cache);
    vrk_status status = vrk_cache_poll(search->cache, SIZE_MAX);
    vrk_cache_prune(search->cache); /* a wait may have found a context lost */
    if (status == VRK_OK && !vrk_search_fit(search)) {
        status = attempt(search);
    }
    vrk_cache_end_growth(search->cache);
    return status;
}

static vrk_status relieve_pressure(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    size_t most = cache->kind == VRK_MEMORY_DEVICE ? cache->facts.total_bytes : SIZE_MAX;
    if (search->size >
        vrk_min(vrk_min(most, cache->limit), search->pool ? search->pool->limit : SIZE_MAX)) {
        return VRK_ERROR_OUT_OF_MEMORY; /* hopeless, so the cache is left warm */
    }
    cache->counters->num_alloc_retries++;
    vrk_waiter waiter = {.cache = cache, .own_stream = search->named, .caller = search->caller};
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
    vrk_status status = with_growth(search, claim_and_grow);
    return status == VRK_ERROR_OUT_OF_MEMORY ? with_growth(search, last_resort) : status;
}

static vrk_status wait_for_own_stream(vrk_search *search)
{
    return vrk_stream_has_unproven(search->stream) ? vrk_wait_for_stream(search->stream) : VRK_OK;
}

const vrk_policy vrk_own_policy = {.shares_memory = true,
                                   .reuses_own_oversize = true,
                                   .honours_one_division = true,
                                   .keeps_ratio = true,
                                   .shrinks_segments = true,
                                   .collects_exactly = true,
                                   .wait_for_garbage = wait_for_own_stream,
                                   .relieve_pressure = relieve_pressure};

static bool is_paused(const vrk_heap *heap)
{
    return heap->owner->is_paused;
}

vrk_status vrk_cache_shrink(vrk_cache *cache, size_t target, const vrk_caller *needy)
{
    vrk_waiter waiter = {.cache = cache, .caller = needy, .syncs_first = target == 0};
    cache->counters->num_sync_all_streams += target == 0;
    for (bool has_news = true;;) {
        VRK_TRY(vrk_cache_poll(cache, SIZE_MAX));
        vrk_cache_begin_growth(cache);
        size_t excess = vrk_excess(vrk_cache_reserved(cache), target);
        if (excess > 0) {
            vrk_reclaim(cache, (vrk_reclaim_rule){.goal = excess, .takes_all = true});
        }
        if (vrk_gauge_now(&cache->paused_counters.all.reserved_bytes) > 0) {
            vrk_reclaim(cache, (vrk_reclaim_rule){.takes_all = true, .only_if = is_paused});
        }
        vrk_cache_prune(cache);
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
    vrk_status status = vrk_cache_shrink(cache, target, NULL);
    vrk_cache_tidy(cache);
    cache->next_shedding = 0;
    cache->refused_range = SIZE_MAX; /* whoever held the addresses may have let go */
    if (status == VRK_OK) {
        status = vrk_cache_retry_releases(cache);
    }
    vrk_cache_unlock(cache);
    return status == VRK_ERROR_SHUTTING_DOWN ? VRK_OK : status;
}
