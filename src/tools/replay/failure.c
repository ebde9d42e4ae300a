#include "tools/replay/failure.h"

#include "heap/sizes.h"

static size_t graph_bytes_after(const vrk_recording *recording, const vrk_note *note, size_t bytes)
{
    bool is_segment =
        note->kind == VRK_NOTE_SEGMENT_ADDED || note->kind == VRK_NOTE_SEGMENT_RELEASED;
    return is_segment && vrk_is_for_graph(recording, note->options)
               ? vrk_reserved_after(note, bytes)
               : bytes;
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
        failure.graph_bytes = graph_bytes_after(recording, before, failure.graph_bytes);
    }
    size_t graph_live = 0;
    for (size_t i = 0; i < note->step; i++) {
        const vrk_step *step = &recording->steps[i];
        size_t change = step->kind == VRK_STEP_ALLOC ? step->size : -step->size;
        failure.allocated += change;
        graph_live += vrk_is_for_graph(recording, step->options) ? change : 0;
    }
    failure.graph_idle = vrk_excess(failure.graph_bytes, graph_live);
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

size_t vrk_peak_graph_bytes(const vrk_recording *recording)
{
    size_t peak = 0;
    for (size_t i = 0, bytes = 0; i < recording->notes.count; i++) {
        bytes = graph_bytes_after(recording, &recording->notes.items[i], bytes);
        peak = vrk_max(peak, bytes);
    }
    return peak;
}

size_t vrk_count_graph_pools(const vrk_recording *recording)
{
    vrk_id_map pools = {0};
    for (uint32_t options = 1, number; options <= recording->options.count; options++) {
        if (vrk_is_for_graph(recording, options) &&
            vrk_id_map_number(&pools, vrk_options_at(recording, options).pool, &number) != VRK_OK) {
            break;
        }
    }
    size_t count = pools.count;
    vrk_id_map_destroy(&pools);
    return count;
}
