/* The private pools of a replay, one for each in the recording. */
#include "tools/replay/player.h"

#define SHARED_POOL UINT64_MAX

static vrk_status slot_for(vrk_player *p, uint64_t recorded, vrk_pool **slot)
{
    uint32_t number;
    VRK_TRY(vrk_id_map_number(&p->pool_numbers, recorded, &number));
    while (p->pools.count <= number) {
        VRK_TRY(VRK_PUSH(p->pools, VRK_POOL_DEFAULT));
    }
    *slot = &p->pools.items[number];
    return VRK_OK;
}

vrk_status vrk_player_pool(vrk_player *p, uint32_t options, vrk_pool *pool)
{
    uint64_t recorded = vrk_options_at(p->recording, options).pool;
    vrk_pool *slot;
    *pool = VRK_POOL_DEFAULT;
    if (!recorded) {
        return VRK_OK;
    }
    bool is_shared = p->plan->shares_pools && vrk_is_for_graph(p->recording, options);
    VRK_TRY(slot_for(p, is_shared ? SHARED_POOL : recorded, &slot));
    if (*slot == VRK_POOL_DEFAULT) {
        VRK_TRY(vrk_pools_open(p->allocator, NULL, slot));
    }
    *pool = *slot;
    while (p->pool_options.count <= *pool) {
        VRK_TRY(VRK_PUSH(p->pool_options, p->pool_options.count ? options : 0));
    }
    return VRK_OK;
}

vrk_status vrk_player_release_pool(vrk_player *p, uint64_t recorded)
{
    vrk_pool *slot;
    VRK_TRY(slot_for(p, recorded, &slot));
    vrk_pool pool = *slot;
    *slot = VRK_POOL_DEFAULT;
    return pool == VRK_POOL_DEFAULT ? VRK_OK : vrk_pools_release(p->allocator, pool);
}
