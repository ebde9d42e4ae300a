#include "diagnose/stats_text.h"
#include "tools/replay/player.h"

enum {
    LONGEST_RUN_OF_REQUESTS = 8 /* more failures in a row are a loop that tries again */
};

static vrk_status play_step(vrk_player *p, size_t index, bool is_earlier)
{
    const vrk_step *step = &p->recording->steps[index];
    void **pointer = &p->pointers[step->slot];
    VRK_TRY(p->failed.count ? vrk_player_free_all(p, &p->failed) : VRK_OK);
    VRK_TRY(is_earlier ? vrk_earlier_add_block(p, index, pointer) : VRK_OK);
    if (step->kind == VRK_STEP_FREE) {
        VRK_TRY(p->placing ? vrk_placing_keep_step(p, step, *pointer) : VRK_OK);
        bool is_kept = p->recording->options.count > 0 &&
                       (p->frees_to_keep > 0 || vrk_begins_resize(p->recording, index));
        return is_kept ? vrk_player_keep(p, index, pointer) : vrk_player_free(p, pointer);
    }
    vrk_request request = {step->size, step->stream, step->options, 0};
    if (is_earlier && p->earlier.will_resize[step->slot] && !p->earlier.segment) {
        request.more_flags = vrk_flags_to_grow(step->size);
    }
    if (!*pointer && vrk_is_kept(p->recording, step->options)) {
        VRK_TRY(vrk_player_take_back(p, index, &request, pointer));
    }
    if (!*pointer) {
        VRK_TRY(vrk_player_allocate(p, request, index, pointer));
        p->result->refused_steps += !*pointer && step->size > 0;
    }
    return p->placing ? vrk_placing_keep_step(p, step, *pointer) : VRK_OK;
}

static bool begins_retry_loop(const vrk_recording *recording, const vrk_note *first)
{
    const vrk_note *end = recording->notes.items + recording->notes.count;
    size_t count = 0;
    for (const vrk_note *note = first;
         note < end && note->step == first->step && count <= LONGEST_RUN_OF_REQUESTS; note++) {
        if (note->kind == VRK_NOTE_EMPTY_CACHE) {
            break;
        }
        count += note->kind == VRK_NOTE_OOM;
    }
    return count > LONGEST_RUN_OF_REQUESTS;
}

/* Failures in a row are needed together, unless the later one stands in for the earlier: it is
 * smaller, or has the same stack, or comes after the cache was emptied. */
static bool joins_last_failure(vrk_player *p, const vrk_note *note)
{
    const vrk_note *last = p->last_failure;
    p->last_failure = note;
    if (!last || last->step != note->step) {
        p->is_retrying = begins_retry_loop(p->recording, note);
        return false;
    }
    bool has_same_stack = note->origin == last->origin &&
                          vrk_origin_at(&p->recording->origins, note->origin)->frames.count > 0;
    return !p->is_retrying && !has_same_stack && note->size >= last->size;
}

static vrk_status repeat_failed_request(vrk_player *p, const vrk_note *note)
{
    VRK_TRY(joins_last_failure(p, note) ? VRK_OK : vrk_player_free_all(p, &p->failed));
    if (p->plan->usual_room && p->recording->tells_reserved &&
        note->device_free <= p->plan->usual_room) {
        p->device.withheld =
            vrk_excess(p->plan->usual_room, p->recorded_reserved + note->device_free);
    }
    void *pointer = NULL;
    bool is_growth = vrk_is_kept(p->recording, note->options) && note->step > 0 &&
                     p->pointers[p->recording->steps[note->step - 1].slot];
    vrk_request request = {note->size, note->stream, note->options, 0};
    bool is_resume = vrk_options_at(p->recording, note->options).flags & VRK_REQUEST_RESUME;
    VRK_TRY(is_resume   ? vrk_player_fail_to_resume(p, note)
            : is_growth ? vrk_player_fail_to_grow(p, note)
                        : vrk_player_allocate(p, request, note->step, &pointer));
    p->device.withheld = 0;
    if (pointer && p->placing && p->placing->keeps_failures) {
        VRK_TRY(vrk_placing_keep_note(p, *note));
    }
    return VRK_PUSH(p->failed, pointer);
}

static void follow_settings(vrk_player *p, const char *text)
{
    if (p->plan->usual_room && text) {
        vrk_settings settings = vrk_recording_settings_from(p->recording, text, NULL);
        vrk_allocator_configure(p->allocator, &settings);
    }
}

static vrk_status play_named(vrk_player *p, const vrk_note *note)
{
    switch (note->event.name) {
    case VRK_NAMED_TRIM:
        return vrk_player_trim(p, note->event.numbers[0]);
    case VRK_NAMED_RELEASE_POOL:
        return vrk_player_release_pool(p, note->event.numbers[0]);
    case VRK_NAMED_GRAPHS_GONE:
        return vrk_player_end_graphs(p, note->event.numbers[0]);
    case VRK_NAMED_RELEASE_STREAM:
        return note->stream ? vrk_end_stream(p->allocator, &p->caller, vrk_handle_of(note->stream))
                            : VRK_OK;
    case VRK_NAMED_REGISTER_STREAM:
        return vrk_add_registration(p->allocator, &p->caller, vrk_handle_of(note->stream));
    case VRK_NAMED_LIMIT_POOL:
        return vrk_player_limit_pool(p, note->event.numbers[0], note->event.numbers[1]);
    case VRK_NAMED_RESERVE:
        return vrk_player_reserve(p, note);
    case VRK_NAMED_PAUSE:
        return vrk_player_pause(p, note);
    case VRK_NAMED_FREE_PAUSED:
        return vrk_player_free_paused(p, note);
    case VRK_NAMED_RESUME:
        return vrk_player_resume(p, note);
    case VRK_NAMED_NAME_POOL:
    case VRK_NAMED_OUTSIDE:
    case VRK_NAMED_RESERVED:
    case VRK_NAMED_COUNT:
        break;
    }
    return VRK_OK;
}

static vrk_status play_note(vrk_player *p, const vrk_note *note, bool is_earlier)
{
    p->recorded_reserved = vrk_reserved_after(note, p->recorded_reserved);
    p->last_added = note->kind == VRK_NOTE_SEGMENT_ADDED ? note : p->last_added;
    if (p->pools.count > 0 && (p->at.notes == 1 || note[-1].step != note->step)) {
        VRK_TRY(vrk_player_end_released_graphs(p, note));
    }
    VRK_TRY(is_earlier ? vrk_earlier_add_note(p, note) : VRK_OK);
    if (note->kind == VRK_NOTE_OOM) {
        return repeat_failed_request(p, note);
    }
    bool tells_segments = note->kind == VRK_NOTE_SEGMENT_ADDED ||
                          note->kind == VRK_NOTE_SEGMENT_RELEASED ||
                          vrk_note_is(note, VRK_NAMED_RESERVED);
    bool tells_blocks =
        vrk_note_is(note, VRK_NAMED_PAUSE) || vrk_note_is(note, VRK_NAMED_FREE_PAUSED);
    VRK_TRY(tells_segments || tells_blocks ? VRK_OK : vrk_placing_keep_note(p, *note));
    if (note->kind == VRK_NOTE_SETTINGS) {
        follow_settings(p, note->text);
    } else if (note->kind == VRK_NOTE_EMPTY_CACHE) {
        p->last_failure = NULL;
        VRK_TRY(vrk_player_free_all(p, &p->failed));
        return vrk_player_trim(p, 0);
    }
    VRK_TRY(note->kind == VRK_NOTE_NAMED && note->event.name != VRK_NAMED_OUTSIDE && p->failed.count
                ? vrk_player_free_all(p, &p->failed)
                : VRK_OK);
    return note->kind == VRK_NOTE_NAMED ? play_named(p, note) : VRK_OK;
}

static bool goes_on(const vrk_player *p)
{
    return !p->plan->stops_at_oom || p->result->ooms == 0;
}

/* Plays on to the end, or with `is_earlier` to where the history begins. */
static vrk_status play_part(vrk_player *p, bool is_earlier)
{
    const vrk_recording *recording = p->recording;
    for (vrk_cursor at = p->at; goes_on(p) && vrk_cursor_next(&at, recording);) {
        if (is_earlier && !vrk_cursor_is_earlier(&at, recording)) {
            break;
        }
        p->at = at;
        if (p->placing) {
            p->placing->time_us =
                at.note ? at.note->time_us : recording->details[at.steps - 1].time_us;
        }
        VRK_TRY(at.note ? play_note(p, at.note, is_earlier)
                        : play_step(p, at.steps - 1, is_earlier));
    }
    return VRK_OK;
}

static vrk_stats stats_now(vrk_player *p)
{
    return vrk_read_stats(p->allocator, vrk_next_cache(p->allocator, NULL));
}

static vrk_status play_earlier(vrk_player *p)
{
    for (size_t i = 0; i < p->recording->earlier_notes; i++) {
        p->earlier_reserved =
            vrk_reserved_after(&p->recording->notes.items[i], p->earlier_reserved);
    }
    VRK_TRY(vrk_earlier_find_resizes(p));
    VRK_TRY(play_part(p, true));
    VRK_TRY(vrk_earlier_finish(p));
    if (p->placing) {
        vrk_builder_begin_history(&p->placing->builder);
    }
    p->result->stats = stats_now(p);
    return VRK_OK;
}

static vrk_status start_again(vrk_player *p)
{
    for (uint32_t slot = 0; slot < p->recording->slot_count; slot++) {
        VRK_TRY(vrk_player_free(p, &p->pointers[slot]));
    }
    VRK_TRY(vrk_player_reset_pools(p));
    p->at = (vrk_cursor){0};
    p->recorded_reserved = 0;
    p->last_failure = NULL;
    return VRK_OK;
}

static vrk_status play_passes(vrk_player *p)
{
    for (; p->pass <= p->plan->extra_passes && goes_on(p); p->pass++) {
        vrk_costs before = vrk_replay_device_costs(&p->device);
        size_t ooms = p->result->ooms;
        follow_settings(p, p->recording->first_settings);
        VRK_TRY(p->pass == 0 ? play_earlier(p) : start_again(p));
        VRK_TRY(play_part(p, false));
        VRK_TRY(vrk_player_free_all(p, &p->failed));
        if (p->plan->passes) {
            p->plan->passes[p->pass] =
                (vrk_pass){vrk_costs_since(vrk_replay_device_costs(&p->device), before),
                           p->result->ooms - ooms, (size_t)stats_now(p).reserved_bytes.all.peak};
        }
    }
    return VRK_OK;
}

vrk_status vrk_play(vrk_player p)
{
    vrk_settings settings = p.plan->settings;
    if (p.plan->usual_room) {
        settings.sim_outside = vrk_excess(settings.sim_capacity, p.plan->usual_room);
    }
    vrk_replay_result *result = p.result;
    *result = (vrk_replay_result){0};
    VRK_TRY(vrk_replay_device_open(&settings, &p.device));
    VRK_TRY(vrk_allocator_create(p.device.driver, &settings, NULL, &p.allocator));
    if (p.recording->ties != VRK_TIES_BY_AGE && settings.compat == VRK_COMPAT_PYTORCH) {
        p.device.on_segment = vrk_player_rank_segment;
        p.device.user_data = &p;
    }
    vrk_placing_start(&p);
    p.pointers = calloc((size_t)p.recording->slot_count + 1, sizeof *p.pointers);
    vrk_status status = p.pointers ? play_passes(&p) : vrk_fail_host_memory();
    vrk_stats at_start = result->stats;
    result->stats = stats_now(&p);
    result->growths = (size_t)(result->stats.num_device_alloc - at_start.num_device_alloc);
    result->releases = (size_t)(result->stats.num_device_free - at_start.num_device_free);
    result->costs = vrk_replay_device_costs(&p.device);
    vrk_allocator_observe(p.allocator, (vrk_observer){0});
    vrk_player_forget_pools(&p);
    vrk_allocator_destroy(p.allocator);
    vrk_id_map_destroy(&p.kept_numbers);
    free(p.kept.items);
    free(p.earlier.will_resize);
    free(p.pointers);
    free(p.failed.items);
    free(p.earlier.fillers.items);
    return status;
}

vrk_status vrk_replay(const vrk_recording *recording, const vrk_replay_plan *plan,
                      vrk_replay_result *result)
{
    return vrk_play((vrk_player){.recording = recording, .plan = plan, .result = result});
}

size_t vrk_room(const vrk_settings *settings)
{
    return vrk_max(vrk_excess(settings->sim_capacity, settings->sim_outside), 1);
}

size_t vrk_room_under_limits(const vrk_settings *settings)
{
    size_t room = vrk_room(settings);
    if (settings->sim_capacity != VRK_ROOMY_CAPACITY) {
        size_t share =
            (size_t)(2 * settings->memory_fraction * (double)settings->sim_capacity + 1) / 2;
        room = vrk_min(share, vrk_excess(room, settings->headroom));
    }
    return vrk_max(vrk_min(room, settings->memory_limit), 1);
}
