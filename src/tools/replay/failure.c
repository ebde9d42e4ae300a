#include "tools/replay/failure.h"

#include "heap/sizes.h"

/* A graph may be given a segment that the cache already had, and no note tells of that. So its pool
 * counts as holding its own segments or the most that it ever had allocated, whichever is more. */
typedef struct graph_pool {
    size_t segments, live, most_live;
} graph_pool;

typedef struct graph_tally {
    vrk_id_map numbers;
    VRK_ARRAY(graph_pool) pools;
    size_t held, most_held, live;
} graph_tally;

static vrk_status tally_event(graph_tally *t, const vrk_recording *recording, const vrk_cursor *at)
{
    const vrk_note *note = at->note;
    const vrk_step *step = note ? NULL : &recording->steps[at->steps - 1];
    uint32_t options = note ? note->options : step->options;
    bool is_gone = note && vrk_note_is(note, VRK_NAMED_GRAPHS_GONE);
    if (!is_gone &&
        (!vrk_is_for_graph(recording, options) || (note && note->kind == VRK_NOTE_NAMED))) {
        return VRK_OK;
    }
    uint32_t number;
    VRK_TRY(vrk_id_map_number(
        &t->numbers, is_gone ? note->event.numbers[0] : vrk_options_at(recording, options).pool,
        &number));
    while (t->pools.count <= number) {
        VRK_TRY(VRK_PUSH(t->pools, (graph_pool){0}));
    }
    graph_pool *pool = &t->pools.items[number];
    t->held -= vrk_max(pool->segments, pool->most_live);
    if (step) {
        size_t change = step->kind == VRK_STEP_ALLOC ? step->size : -step->size;
        t->live += change;
        pool->live += change;
        pool->most_live = vrk_max(pool->most_live, pool->live);
    } else {
        pool->segments = is_gone ? 0 : vrk_reserved_after(note, pool->segments);
        pool->most_live =
            is_gone || note->kind == VRK_NOTE_SEGMENT_RELEASED ? pool->live : pool->most_live;
    }
    t->held += vrk_max(pool->segments, pool->most_live);
    t->most_held = vrk_max(t->most_held, t->held);
    return VRK_OK;
}

static graph_tally tally_until(const vrk_recording *recording, const vrk_note *end)
{
    graph_tally t = {0};
    vrk_cursor at = {0};
    while (recording->options.count > 0 && vrk_cursor_next(&at, recording) &&
           (!end || at.note != end) && tally_event(&t, recording, &at) == VRK_OK) {
    }
    return t;
}

void vrk_graphs_idle_in(const vrk_recording *recording, const vrk_note *end, const uint64_t *pools,
                        size_t count, size_t *idle_bytes)
{
    graph_tally t = tally_until(recording, end);
    for (size_t i = 0; i < count; i++) {
        uint32_t number;
        bool has_graphs = vrk_id_map_find(&t.numbers, pools[i], &number) && number < t.pools.count;
        graph_pool pool = has_graphs ? t.pools.items[number] : (graph_pool){0};
        idle_bytes[i] = vrk_excess(vrk_max(pool.segments, pool.most_live), pool.live);
    }
    vrk_id_map_destroy(&t.numbers);
    free(t.pools.items);
}

vrk_graph_figures vrk_graphs_until(const vrk_recording *recording, const vrk_note *end)
{
    graph_tally t = tally_until(recording, end);
    vrk_graph_figures figures = {t.pools.count, t.most_held, vrk_excess(t.held, t.live)};
    vrk_id_map_destroy(&t.numbers);
    free(t.pools.items);
    return figures;
}

vrk_failure vrk_failure_at(const vrk_recording *recording, const vrk_note *note,
                           const vrk_settings *settings)
{
    vrk_failure failure = {
        .requested = note->size, .needed = note->size, .device_free = note->device_free};
    if (note->size - 1 < VRK_REQUEST_MAX) {
        failure.needed = vrk_segment_size_for(vrk_block_size_for(note->size, settings), settings);
    }
    for (const vrk_note *before = recording->notes.items; before < note; before++) {
        failure.reserved = vrk_reserved_after(before, failure.reserved);
    }
    for (size_t i = 0; i < note->step; i++) {
        const vrk_step *step = &recording->steps[i];
        failure.allocated += step->kind == VRK_STEP_ALLOC ? step->size : -step->size;
    }
    failure.graph_idle = vrk_graphs_until(recording, note).idle_bytes;
    return failure;
}

void vrk_failure_find_cause(vrk_failure *failure, const vrk_settings *settings)
{
    size_t room = vrk_room(settings);
    size_t limit = vrk_room_under_limits(settings);
    vrk_oom_info info = {.kind = VRK_MEMORY_DEVICE,
                         .device_total_bytes = settings->sim_capacity,
                         .device_free_bytes = vrk_excess(room, failure->reserved),
                         .outside_bytes = settings->sim_outside,
                         .limit_bytes = limit < room ? limit : VRK_UNLIMITED,
                         .allocated_bytes = failure->allocated,
                         .reserved_bytes = failure->reserved,
                         .cached_bytes = vrk_excess(failure->reserved, failure->allocated),
                         .busy_bytes = failure->graph_idle};
    failure->outside = settings->sim_outside;
    failure->finding = vrk_oom_find_cause(
        &info, (vrk_oom_demand){.wanted = failure->requested,
                                .needed = failure->needed,
                                .met_limit = failure->needed >
                                             vrk_excess(info.limit_bytes, failure->reserved)});
}
