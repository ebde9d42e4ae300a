/* How much a cache may reserve. */
#include "cache/supply/supply.h"

size_t vrk_limit_for(const vrk_cache *cache)
{
    const vrk_settings *settings = &cache->settings;
    if (cache->kind != VRK_MEMORY_DEVICE) {
        return cache->kind == VRK_MEMORY_PINNED ? settings->pinned_limit : settings->managed_limit;
    }
    if (settings->memory_fraction == 1) {
        return settings->memory_limit;
    }
    size_t twice_share = (size_t)(2 * settings->memory_fraction * (double)cache->facts.total_bytes);
    return vrk_min((twice_share + 1) / 2, settings->memory_limit);
}

size_t vrk_pool_room(const vrk_arena *arena)
{
    const vrk_tenant *tenant = arena ? arena->tenant : NULL;
    return tenant ? vrk_excess(tenant->pool->limit, vrk_gauge_now(&tenant->reserved)) : SIZE_MAX;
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
    search->met_pool_limit = more > vrk_pool_room(search->arena);
    search->met_limit =
        search->met_pool_limit || more > vrk_excess(cache->limit, vrk_cache_reserved(cache));
    return search->met_limit ? VRK_ERROR_OUT_OF_MEMORY : VRK_OK;
}
