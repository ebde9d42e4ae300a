/* A graph holds each arena that its capture allocated from, for as long as it lives. */
#include "cache/order/order.h"

bool vrk_arena_is_held_by(const vrk_arena *arena, const vrk_capture *graph)
{
    const vrk_use *hold = arena->graph_holds;
    while (hold && hold->graph != graph) {
        hold = hold->next;
    }
    return hold != NULL;
}

bool vrk_arena_is_held(const vrk_arena *arena)
{
    const vrk_use *hold = arena->graph_holds;
    while (hold && atomic_load(&hold->graph->is_gone)) {
        hold = hold->next;
    }
    return hold || vrk_arena_stands_for_graph(arena);
}

bool vrk_arena_add_hold(vrk_arena *arena, vrk_capture *graph)
{
    vrk_slab *records = &arena->stream->cache->use_records;
    if (vrk_arena_is_held_by(arena, graph)) {
        return true;
    }
    vrk_arena_drop_holds(arena, false);
    if (!vrk_slab_reserve(records, 1)) {
        return false;
    }
    vrk_use *hold = vrk_slab_take(records);
    *hold = (vrk_use){.next = arena->graph_holds, .graph = vrk_capture_retain(graph)};
    arena->graph_holds = hold;
    arena->stream->cache->has_had_graphs = true;
    return true;
}

void vrk_arena_drop_holds(vrk_arena *arena, bool even_live_ones)
{
    for (vrk_use **link = &arena->graph_holds; *link;) {
        vrk_use *hold = *link;
        if (!even_live_ones && !atomic_load(&hold->graph->is_gone)) {
            link = &hold->next;
            continue;
        }
        *link = hold->next;
        vrk_capture_release(hold->graph);
        vrk_slab_give(&arena->stream->cache->use_records, hold);
    }
}
