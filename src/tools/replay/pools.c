/* The private pools of a replay. The simulated device never captures, so a pool that is held stands
 * for the memory of a graph. */
#include "tools/replay/player.h"

#define OF_GRAPH ((uint64_t)1 << 63)
#define SHARED_POOL UINT64_MAX

static vrk_status slot_for(vrk_player *p, uint64_t key, vrk_pool_slot **slot)
{
    uint32_t number;
    VRK_TRY(vrk_id_map_number(&p->pool_numbers, key, &number));
    while (p->pools.count <= number) {
        VRK_TRY(VRK_PUSH(p->pools, (vrk_pool_slot){0}));
    }
    *slot = &p->pools.items[number];
    return VRK_OK;
}

vrk_status vrk_player_slot(vrk_player *p, uint64_t recorded, bool is_of_graphs,
                           vrk_pool_slot **slot)
{
    return slot_for(p, is_of_graphs ? recorded ^ OF_GRAPH : recorded, slot);
}

vrk_status vrk_player_open_slot(vrk_player *p, vrk_pool_slot *slot)
{
    if (slot->pool != VRK_POOL_DEFAULT) {
        return VRK_OK;
    }
    VRK_TRY(vrk_pools_open(p->allocator, NULL, &slot->pool));
    return vrk_pools_set_limit(p->allocator, slot->pool, ~slot->limit_complement);
}

vrk_status vrk_player_limit_pool(vrk_player *p, uint64_t recorded, size_t limit)
{
    for (int is_of_graphs = 0; is_of_graphs < 2; is_of_graphs++) {
        vrk_pool_slot *slot;
        VRK_TRY(vrk_player_slot(p, recorded, is_of_graphs, &slot));
        slot->limit_complement = ~limit;
        VRK_TRY(slot->pool ? vrk_pools_set_limit(p->allocator, slot->pool, limit) : VRK_OK);
    }
    return VRK_OK;
}

vrk_status vrk_player_pool(vrk_player *p, uint32_t options, vrk_pool *pool)
{
    uint64_t recorded = vrk_options_at(p->recording, options).pool;
    bool is_for_graph = vrk_is_for_graph(p->recording, options);
    vrk_pool_slot *slot;
    *pool = VRK_POOL_DEFAULT;
    if (!recorded) {
        return VRK_OK;
    }
    VRK_TRY(slot_for(p,
                     !is_for_graph           ? recorded
                     : p->plan->shares_pools ? SHARED_POOL
                                             : recorded ^ OF_GRAPH,
                     &slot));
    VRK_TRY(vrk_player_open_slot(p, slot));
    if (is_for_graph && !slot->is_held) {
        slot->is_held = true;
        VRK_TRY(vrk_restore_hold(p->allocator, slot->pool, true));
    }
    *pool = slot->pool;
    while (p->pool_options.count <= *pool) {
        VRK_TRY(VRK_PUSH(p->pool_options, p->pool_options.count ? options : 0));
    }
    return VRK_OK;
}

static vrk_status close_if_done(vrk_player *p, vrk_pool_slot *slot)
{
    vrk_pool pool = slot->pool;
    if (!slot->is_released || slot->is_held) {
        return VRK_OK;
    }
    *slot = (vrk_pool_slot){0};
    return pool == VRK_POOL_DEFAULT ? VRK_OK : vrk_pools_release(p->allocator, pool);
}

vrk_status vrk_player_release_pool(vrk_player *p, uint64_t recorded)
{
    for (int is_of_graph = 0; is_of_graph < 2; is_of_graph++) {
        vrk_pool_slot *slot;
        VRK_TRY(vrk_player_slot(p, recorded, is_of_graph, &slot));
        slot->is_released = true;
        VRK_TRY(close_if_done(p, slot));
    }
    return VRK_OK;
}

vrk_status vrk_player_end_graphs(vrk_player *p, uint64_t recorded)
{
    vrk_pool_slot *slot;
    VRK_TRY(slot_for(p, recorded ^ OF_GRAPH, &slot));
    VRK_TRY(slot->is_held ? vrk_restore_hold(p->allocator, slot->pool, false) : VRK_OK);
    slot->is_held = false;
    slot->is_released |= recorded >> VRK_GRAPH_POOL_SHIFT != 0;
    return close_if_done(p, slot);
}

/* The notes of one moment are looked at together, since an emptying comes before its releases. */
vrk_status vrk_player_end_released_graphs(vrk_player *p, const vrk_note *first)
{
    const vrk_notes *notes = &p->recording->notes;
    for (const vrk_note *note = first;
         note < notes->items + notes->count && note->step == first->step; note++) {
        if (note->kind == VRK_NOTE_SEGMENT_RELEASED && !vrk_is_kept(p->recording, note->options) &&
            vrk_is_for_graph(p->recording, note->options)) {
            VRK_TRY(vrk_player_end_graphs(p, vrk_options_at(p->recording, note->options).pool));
        }
    }
    return VRK_OK;
}

void vrk_player_forget_pools(vrk_player *p)
{
    for (size_t i = 0; i < p->pools.count; i++) {
        if (p->pools.items[i].is_held) {
            vrk_restore_hold(p->allocator, p->pools.items[i].pool, false);
        }
    }
    vrk_id_map_destroy(&p->pool_numbers);
    free(p->pools.items);
    free(p->pool_options.items);
}
