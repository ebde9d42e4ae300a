#include "record/pool_names.h"

/* A name takes a call site for good, and a pool for each request must not use them up. */
enum {
    MOST_NAMED_POOLS = VRK_MOST_SITES / 16
};

/* A snapshot's numbers are signed. */
vrk_named_event vrk_limit_event(vrk_pool pool, size_t limit)
{
    return (vrk_named_event){VRK_NAMED_LIMIT_POOL, {pool, vrk_min(limit, VRK_RECORDED_NO_LIMIT)}};
}

size_t vrk_describe_pool(vrk_call_sites *sites, const vrk_pool_stats *pool,
                         vrk_named_event events[2])
{
    size_t count = 0;
    if (pool->name[0] && pool->pool <= MOST_NAMED_POOLS) {
        uint32_t site = vrk_site_for_tag(sites, VRK_NO_SITE, pool->name);
        events[count++] = (vrk_named_event){VRK_NAMED_NAME_POOL, {pool->pool, site}};
    }
    if (pool->limit_bytes != VRK_NO_LIMIT) {
        events[count++] = vrk_limit_event(pool->pool, pool->limit_bytes);
    }
    return count;
}
