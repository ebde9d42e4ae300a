/* The conditions that a recording ran under, as far as it tells them. */
#include "heap/sizes.h"
#include "tools/replay/replay.h"

/* A streamed file has no segments, so a replay up to the failure stands in for them. The allocator
 * had released all that it could by then. */
static vrk_status estimate_reserved(const vrk_recording *recording, const vrk_note *failure,
                                    const vrk_settings *settings, size_t *reserved)
{
    vrk_recording before = *recording;
    before.step_count = failure->step;
    before.notes = (vrk_notes){0};
    vrk_status status = VRK_OK;
    for (const vrk_note *note = recording->notes.items; note <= failure && status == VRK_OK;
         note++) {
        if (note->kind == VRK_NOTE_EMPTY_CACHE || note->kind == VRK_NOTE_OOM) {
            status = VRK_PUSH(before.notes, (vrk_note){VRK_NOTE_EMPTY_CACHE, .step = note->step});
        }
    }
    vrk_replay_result result = {0};
    if (status == VRK_OK) {
        status = vrk_replay(&before, &(vrk_replay_plan){.settings = *settings}, &result);
    }
    free(before.notes.items);
    *reserved = (size_t)result.stats.reserved_bytes.all.current;
    return status;
}

/* What the allocator held at a recorded failure, and the most that it ever held. */
static void read_recorded_reserved(const vrk_recording *recording, const vrk_note *failure,
                                   size_t *reserved, size_t *peak)
{
    size_t now = *peak = 0;
    for (size_t i = 0; i < recording->notes.count; i++) {
        now = vrk_reserved_after(&recording->notes.items[i], now);
        *peak = vrk_max(*peak, now);
        *reserved = &recording->notes.items[i] == failure ? now : *reserved;
    }
}

vrk_status vrk_recorded_conditions(const vrk_recording *recording, const vrk_warner *warner,
                                   vrk_settings *settings)
{
    *settings = vrk_recording_settings(recording, warner);
    size_t total = recording->total_bytes ? vrk_min(recording->total_bytes, VRK_ROOMY_CAPACITY)
                                          : VRK_ROOMY_CAPACITY;
    settings->sim_capacity = total;
    const vrk_note *failure = vrk_recording_last_failure(recording);
    if (!failure || failure->size > total) {
        return VRK_OK;
    }
    size_t reserved = 0;
    size_t peak = 0;
    if (recording->is_placed) {
        read_recorded_reserved(recording, failure, &reserved, &peak);
    } else {
        VRK_TRY(estimate_reserved(recording, failure, settings, &reserved));
    }
    size_t room = vrk_min(reserved + vrk_min(failure->device_free, total), total);
    bool had_room = failure->device_free >= vrk_segment_size_for(failure->size, settings);
    if (had_room && vrk_is_from_pytorch(recording) && peak > 0) {
        vrk_warn(warner, "the request failed though the device had room, so a cap was in force "
                         "that the snapshot does not give; the peak of reserved memory stands in");
        room = peak;
        settings->memory_fraction = 1;
    }
    if (settings->memory_fraction < 1 && recording->total_bytes) {
        settings->memory_limit =
            vrk_min(settings->memory_limit, (size_t)(settings->memory_fraction * (double)total));
        settings->memory_fraction = 1;
    }
    settings->sim_capacity = vrk_max(room, 1);
    return VRK_OK;
}

size_t vrk_room_under_limits(const vrk_settings *settings)
{
    size_t capacity = settings->sim_capacity;
    if (capacity != VRK_ROOMY_CAPACITY) {
        capacity = vrk_min((size_t)(settings->memory_fraction * (double)capacity),
                           vrk_excess(capacity, settings->headroom));
    }
    return vrk_max(vrk_min(capacity, settings->memory_limit), 1);
}

vrk_status vrk_place_as_recorded(vrk_recording *recording, const vrk_settings *settings,
                                 const vrk_warner *warner)
{
    vrk_replay_plan plan = {.settings = *settings};
    vrk_replay_result result;
    VRK_TRY(vrk_replay(recording, &plan, &result));
    if (result.refused_steps > 0) {
        vrk_warn(warner, "a replay runs out of memory where the program did not, so the segments "
                         "are those of an unlimited device");
        plan.settings.sim_capacity = VRK_ROOMY_CAPACITY;
        plan.settings.memory_limit = VRK_UNLIMITED;
    }
    return vrk_place(recording, &plan.settings, true);
}
