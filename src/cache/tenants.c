/* Each private pool's share of a cache, and its figures. */
#include "cache/order/order.h"

#include <stdlib.h>

vrk_tenant *vrk_tenant_find(const vrk_cache *cache, const vrk_named_pool *pool)
{
    VRK_HASH_EACH (vrk_tenant, tenant, &cache->tenants_by_pool, pool->id, by_pool) {
        return tenant;
    }
    return NULL;
}

vrk_tenant *vrk_tenant_for(vrk_cache *cache, vrk_named_pool *pool)
{
    vrk_tenant *tenant = vrk_tenant_find(cache, pool);
    if (!tenant && (tenant = calloc(1, sizeof *tenant))) {
        tenant->pool = pool;
        pool->references++;
        vrk_list_init(&tenant->arenas);
        vrk_list_append(&cache->tenants, &tenant->link);
        vrk_hash_add(&cache->tenants_by_pool, &tenant->by_pool, pool->id);
    }
    return tenant;
}

/* One that is empty keeps its peaks while its pool is open. */
void vrk_tenants_prune(vrk_cache *cache)
{
    VRK_LIST_EACH (vrk_tenant, tenant, &cache->tenants, link) {
        if (tenant->pool->is_released && vrk_list_is_empty(&tenant->arenas)) {
            vrk_list_remove(&tenant->link);
            vrk_hash_remove(&cache->tenants_by_pool, &tenant->by_pool);
            vrk_pools_let_go(tenant->pool);
            free(tenant);
        }
    }
}

static vrk_pool_stats stats_of(const vrk_named_pool *pool, const vrk_tenant *tenant)
{
    vrk_pool_stats stats = {.struct_size = sizeof stats,
                            .pool = pool->id,
                            .limit_bytes = pool->limit,
                            .is_paused = pool->is_paused};
    memcpy(stats.name, pool->name, sizeof stats.name);
    if (!tenant) {
        return stats;
    }
    stats.allocated_bytes = vrk_gauge_now(&tenant->allocated);
    stats.peak_allocated_bytes = (size_t)tenant->allocated.peak;
    stats.reserved_bytes = vrk_gauge_now(&tenant->reserved);
    stats.peak_reserved_bytes = (size_t)tenant->reserved.peak;
    stats.graph_bytes = tenant->pending_on_graphs;
    stats.host_bytes = tenant->host_bytes;
    VRK_LIST_EACH (vrk_arena, arena, &tenant->arenas, tenant_link) {
        if (arena->is_paused) {
            stats.paused_bytes += arena->reserved_bytes;
        } else if (vrk_arena_is_held(arena)) {
            stats.graph_bytes += vrk_arena_free_bytes(arena) + arena->pending_bytes;
        }
    }
    return stats;
}

vrk_status vrk_read_pool_stats(vrk_allocator *allocator, vrk_pool pool, int device,
                               vrk_pool_stats *stats)
{
    vrk_named_pool *found;
    VRK_TRY(vrk_pools_take_private(allocator, pool, &found));
    vrk_cache *cache = vrk_allocator_find_cache(allocator, device, VRK_MEMORY_DEVICE);
    if (cache) {
        vrk_cache_lock(cache);
        vrk_graph_held_bytes(cache);
        *stats = stats_of(found, vrk_tenant_find(cache, found));
        vrk_cache_unlock(cache);
    } else {
        *stats = stats_of(found, NULL);
    }
    vrk_pools_let_go(found);
    return VRK_OK;
}

static int compare_rows(const void *first, const void *second)
{
    const vrk_pool_stats *a = first;
    const vrk_pool_stats *b = second;
    if (a->reserved_bytes != b->reserved_bytes) {
        return a->reserved_bytes > b->reserved_bytes ? -1 : 1;
    }
    return (a->pool > b->pool) - (a->pool < b->pool);
}

vrk_status vrk_list_pools(vrk_cache *cache, vrk_pool_stats **rows, size_t *count)
{
    vrk_cache_lock(cache);
    size_t most = cache->tenants_by_pool.count; /* pools that come meanwhile may be left out */
    vrk_cache_unlock(cache);
    *count = 0;
    *rows = most ? calloc(most, sizeof **rows) : NULL;
    if (!*rows) {
        return most ? vrk_fail_host_memory() : VRK_OK;
    }
    size_t steps = 0;
    vrk_cache_lock(cache);
    vrk_graph_held_bytes(cache);
    VRK_LIST_WALK (vrk_tenant, tenant, &cache->tenants, link) {
        vrk_arena *arena = VRK_LIST_FIRST(&tenant->arenas, vrk_arena, tenant_link);
        if (arena && *count < most) {
            vrk_pool_stats row = (*rows)[*count] = stats_of(tenant->pool, tenant);
            *count += row.reserved_bytes + row.paused_bytes > 0;
            steps += 3;
            vrk_arena_give_turn(arena, &steps);
        }
    }
    vrk_cache_unlock(cache);
    qsort(*rows, *count, sizeof **rows, compare_rows);
    return VRK_OK;
}
