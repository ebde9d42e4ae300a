#include "tools/replay/conditions.h"

#include "tools/replay/capacity.h"

/* A platform that lacks expandable segments ignores the setting, and a program can switch them on
 * by a call. The segments that it made last show which it had. */
static void find_mode(const vrk_recording *recording, const vrk_warner *warner,
                      vrk_conditions *conditions)
{
    vrk_settings *settings = &conditions->settings;
    bool has_pages = false;
    bool has_fixed = false;
    for (size_t i = 0; i < recording->notes.count; i++) {
        const vrk_note *note = &recording->notes.items[i];
        if (note->kind == VRK_NOTE_SEGMENT_ADDED && !note->options) {
            has_pages |= note->is_expandable;
            has_fixed |= !note->is_expandable;
        }
    }
    conditions->cannot_expand = recording->writer == VRK_BY_FIXED_PYTORCH;
    if (recording->first_settings || !settings->caching) {
        return;
    }
    if (settings->expandable && has_fixed && !has_pages) {
        vrk_warn(
            warner,
            "expandable segments were asked for, but fixed ones were in force: this platform lacks "
            "them, or the setting came too late");
        conditions->cannot_expand = true;
    }
    settings->expandable =
        !conditions->cannot_expand && (settings->expandable || (has_pages && !has_fixed));
}

/* The recording up to `end`, or all of it, in which each failure only empties the cache, as it did.
 */
static vrk_status without_failures(const vrk_recording *recording, const vrk_note *end,
                                   vrk_recording *part)
{
    *part = *recording;
    part->notes = (vrk_notes){0};
    part->step_count = end ? end->step : recording->step_count;
    part->earlier_steps = vrk_min(part->earlier_steps, part->step_count);
    size_t count = end ? (size_t)(end - recording->notes.items) + 1 : recording->notes.count;
    part->earlier_notes = vrk_min(part->earlier_notes, count);
    for (size_t i = 0; i < count; i++) {
        vrk_note note = recording->notes.items[i];
        note.kind = note.kind == VRK_NOTE_OOM ? VRK_NOTE_EMPTY_CACHE : note.kind;
        VRK_TRY(VRK_PUSH(part->notes, note));
    }
    return VRK_OK;
}

/* A file may not say what was reserved at the failure, so a replay up to there stands in. If it
 * does not say what was free either, the device is the smallest that holds all that succeeded. */
static vrk_status estimate_room(const vrk_recording *recording, const vrk_note *note,
                                vrk_conditions *conditions, size_t *room)
{
    bool knows_free = note->device_free != VRK_UNKNOWN_BYTES;
    vrk_recording part;
    vrk_replay_result result = {0};
    vrk_min_capacity smallest = {0};
    vrk_status status = without_failures(recording, knows_free ? note : NULL, &part);
    if (status == VRK_OK) {
        status =
            knows_free
                ? vrk_replay(&part, &(vrk_replay_plan){.settings = conditions->settings}, &result)
                : vrk_estimate_min_capacity(
                      &part, &(vrk_replay_plan){.settings = conditions->settings}, &smallest);
    }
    free(part.notes.items);
    conditions->failure.reserved =
        knows_free ? (size_t)result.stats.reserved_bytes.all.current : smallest.bytes;
    *room = conditions->failure.reserved +
            (knows_free ? vrk_min(note->device_free, VRK_ROOMY_CAPACITY) : 0);
    return status;
}

/* What the allocator could have had last: at its failure, or else when it last grew. */
static vrk_status find_room(const vrk_recording *recording, size_t peak, vrk_conditions *conditions,
                            size_t *room)
{
    size_t total = conditions->settings.sim_capacity;
    const vrk_note *failure = vrk_recording_last_failure(recording);
    *room = total;
    for (size_t i = 0; recording->total_bytes && i < recording->notes.count; i++) {
        const vrk_note *note = &recording->notes.items[i];
        *room = vrk_note_is(note, VRK_NAMED_OUTSIDE) ? vrk_excess(total, note->event.numbers[0])
                                                     : *room;
    }
    if (!failure) {
        return VRK_OK;
    }
    conditions->has_failed = true;
    conditions->failure = vrk_failure_at(recording, failure, &conditions->settings);
    if (failure->size > total) {
        return VRK_OK;
    }
    if (!recording->tells_reserved) {
        return estimate_room(recording, failure, conditions, room);
    }
    *room = failure->device_free == VRK_UNKNOWN_BYTES
                ? peak
                : conditions->failure.reserved + vrk_min(failure->device_free, VRK_ROOMY_CAPACITY);
    return VRK_OK;
}

static void set_device(const vrk_recording *recording, size_t room, size_t peak,
                       vrk_conditions *conditions)
{
    vrk_settings *settings = &conditions->settings;
    size_t total = vrk_min(recording->total_bytes ? recording->total_bytes : vrk_max(room, peak),
                           VRK_ROOMY_CAPACITY);
    settings->sim_capacity = vrk_max(total, 1);
    settings->sim_outside = vrk_excess(total, vrk_max(room, 1));
    conditions->usual_room = vrk_min(vrk_max(vrk_room(settings), peak), settings->sim_capacity);
}

/* PyTorch's cap is set by a call, and is in no snapshot. A fraction that is there is of the whole
 * device, whose size is not. Either way the cap was at least the peak. */
static void find_cap(const vrk_recording *recording, size_t peak, vrk_conditions *conditions)
{
    vrk_settings *settings = &conditions->settings;
    const vrk_failure *failure = &conditions->failure;
    double least = (double)vrk_min(peak, settings->sim_capacity) / (double)settings->sim_capacity;
    if (!recording->total_bytes && settings->memory_fraction < least) {
        settings->memory_fraction = least;
    }
    if (conditions->has_failed && vrk_is_from_pytorch(recording) && recording->tells_reserved &&
        failure->device_free != VRK_UNKNOWN_BYTES &&
        vrk_oom_has_room(failure->device_free, failure->needed) &&
        failure->reserved + failure->needed <= vrk_room_under_limits(settings) &&
        failure->reserved + failure->needed > peak && peak > 0) {
        settings->memory_fraction = least;
        conditions->has_unnamed_cap = true;
    }
}

/* Whether segments went back just before a growth, though the program had not asked for that. */
static bool has_flushes(const vrk_recording *recording)
{
    const vrk_note *notes = recording->notes.items;
    for (size_t i = recording->earlier_notes + 1; i < recording->notes.count; i++) {
        if (notes[i].kind == VRK_NOTE_SEGMENT_ADDED && vrk_is_forced_release(recording, i - 1) &&
            notes[i - 1].step == notes[i].step) {
            return true;
        }
    }
    return false;
}

static vrk_status check(const vrk_recording *recording, vrk_conditions *conditions)
{
    vrk_replay_plan plan = vrk_plan_as_recorded(conditions);
    return vrk_check_replay(recording, &plan, &conditions->check);
}

/* A run that flushed its cache had filled its device, which then had room for about its peak. */
static vrk_status check_with_best_room(const vrk_recording *recording, size_t peak,
                                       vrk_conditions *conditions)
{
    VRK_TRY(check(recording, conditions));
    if (conditions->check.match == VRK_MATCH_EXACT || peak == 0 || peak >= conditions->usual_room ||
        !has_flushes(recording)) {
        return VRK_OK;
    }
    vrk_conditions full = *conditions;
    if (conditions->has_failed) {
        full.usual_room = peak;
    } else {
        full.was_full = true;
        set_device(recording, peak, peak, &full);
        find_cap(recording, peak, &full);
    }
    VRK_TRY(check(recording, &full));
    *conditions = vrk_check_is_nearer(&full.check, &conditions->check) ? full : *conditions;
    return VRK_OK;
}

/* A snapshot does not give the version of PyTorch, which decides how it breaks ties. */
static vrk_status check_with_best_ties(vrk_recording *recording, size_t peak,
                                       vrk_conditions *conditions)
{
    vrk_conditions by_age = *conditions;
    VRK_TRY(vrk_is_from_pytorch(recording) ? vrk_find_address_order(recording) : VRK_OK);
    VRK_TRY(check_with_best_room(recording, peak, conditions));
    vrk_ties by_address = recording->ties;
    if (by_address == VRK_TIES_BY_AGE || conditions->check.match == VRK_MATCH_EXACT) {
        return VRK_OK;
    }
    recording->ties = VRK_TIES_BY_AGE;
    VRK_TRY(check_with_best_room(recording, peak, &by_age));
    if (vrk_check_is_nearer(&by_age.check, &conditions->check)) {
        *conditions = by_age;
    } else {
        recording->ties = by_address;
    }
    return VRK_OK;
}

vrk_status vrk_infer_conditions(vrk_recording *recording, const vrk_warner *warner,
                                vrk_conditions *conditions)
{
    *conditions = (vrk_conditions){.settings = vrk_recording_settings(recording, warner)};
    conditions->settings.sim_capacity = recording->total_bytes
                                            ? vrk_min(recording->total_bytes, VRK_ROOMY_CAPACITY)
                                            : VRK_ROOMY_CAPACITY;
    size_t peak = vrk_recorded_figures(recording).peak_reserved;
    size_t room;
    find_mode(recording, warner, conditions);
    VRK_TRY(find_room(recording, peak, conditions, &room));
    set_device(recording, room, peak, conditions);
    find_cap(recording, peak, conditions);
    VRK_TRY(check_with_best_ties(recording, peak, conditions));
    if (conditions->has_failed) {
        vrk_failure_find_cause(&conditions->failure, &conditions->settings);
    }
    return VRK_OK;
}

void vrk_conditions_warn(const vrk_conditions *conditions, const vrk_warner *warner)
{
    if (conditions->was_full) {
        vrk_warn(warner,
                 "the run flushed its cache to make room, so it is taken to have had only its peak "
                 "of %s; "
                 "--capacity gives another size",
                 vrk_bytes(conditions->usual_room).text);
    }
    if (conditions->has_unnamed_cap) {
        vrk_warn(warner, "the request failed though the device had room, so a cap was in force "
                         "that the file does "
                         "not give; the peak of reserved memory stands in for it");
    }
}

vrk_settings vrk_settings_alone(const vrk_recording *recording, const vrk_conditions *conditions,
                                vrk_settings settings)
{
    if (settings.sim_outside == conditions->settings.sim_outside) {
        settings.sim_outside = 0;
    }
    if (settings.memory_fraction == conditions->settings.memory_fraction) {
        settings.memory_fraction = vrk_recording_settings(recording, NULL).memory_fraction;
    }
    return settings;
}
