#include "tools/replay/replay.h"

#include "cache/fast_path.h"
#include "cache/restore.h"
#include "diagnose/oom.h"
#include "diagnose/stats_text.h"
#include "tools/recording/builder.h"

/* What vrk_place() gathers. */
typedef struct placing {
    vrk_builder builder;
    bool keeps_failures;
    uint64_t time_us;
    vrk_status status; /* of the observer */
} placing;

typedef struct player {
    const vrk_recording *recording;
    const vrk_replay_plan *plan;
    vrk_allocator *allocator;
    vrk_caller caller;
    void **pointers; /* by slot */
    vrk_replay_result *result;
    vrk_restoring restoring;
    const vrk_note *restored_segment;
    placing *placing; /* may be NULL */
} player;

/* Clear of the handles that mean the default streams. */
enum {
    HANDLE_STRIDE = 16
};

static vrk_stream handle_of(uint32_t stream)
{
    return (vrk_stream)((uintptr_t)stream * HANDLE_STRIDE);
}

static void observe_segments(const vrk_cache_event *event, void *user_data)
{
    player *p = user_data;
    bool is_added = event->kind == VRK_EVENT_SEGMENT_ALLOC || event->kind == VRK_EVENT_SEGMENT_MAP;
    bool is_pages = event->kind == VRK_EVENT_SEGMENT_MAP || event->kind == VRK_EVENT_SEGMENT_UNMAP;
    if (p->placing->status == VRK_OK &&
        (is_added || is_pages || event->kind == VRK_EVENT_SEGMENT_FREE)) {
        vrk_note note = {.kind = is_added ? VRK_NOTE_SEGMENT_ADDED : VRK_NOTE_SEGMENT_RELEASED,
                         .time_us = p->placing->time_us,
                         .address = event->address,
                         .size = event->size,
                         .is_expandable = is_pages};
        uint32_t stream = (uint32_t)(event->stream / HANDLE_STRIDE);
        p->placing->status = vrk_builder_note(&p->placing->builder, note,
                                              vrk_recording_handle(p->recording, stream));
    }
}

static vrk_status keep_note(player *p, vrk_note note)
{
    return p->placing ? vrk_builder_note(&p->placing->builder, note,
                                         vrk_recording_handle(p->recording, note.stream))
                      : VRK_OK;
}

static vrk_status keep_step(player *p, const vrk_step *step, const void *pointer)
{
    vrk_builder *builder = &p->placing->builder;
    vrk_step_detail detail = {(uintptr_t)pointer, p->placing->time_us};
    return step->kind == VRK_STEP_FREE
               ? vrk_builder_free(builder, detail)
               : vrk_builder_alloc(builder, detail, step->size,
                                   vrk_recording_handle(p->recording, step->stream), step->origin);
}

static vrk_status note_oom(player *p, const vrk_shortage *shortage, uint32_t stream, size_t index)
{
    vrk_replay_result *result = p->result;
    if (result->ooms++ > 0) {
        vrk_count_oom(shortage);
    } else {
        result->first_oom_step = index;
        VRK_TRY(vrk_oom_diagnose(shortage, &result->first_oom));
        vrk_oom_report(shortage, &result->first_oom);
        snprintf(result->first_oom_message, sizeof result->first_oom_message, "%s",
                 vrk_error_draft());
    }
    const vrk_settings *settings = &p->plan->settings;
    size_t used = settings->sim_outside + vrk_read_activity(shortage->cache).usage.reserved;
    return keep_note(p, (vrk_note){.kind = VRK_NOTE_OOM,
                                   .stream = stream,
                                   .time_us = p->placing ? p->placing->time_us : 0,
                                   .size = shortage->requested,
                                   .device_free = vrk_excess(settings->sim_capacity, used)});
}

/* Running out of memory leaves `*pointer` NULL, and is no failure of the replay. */
static vrk_status allocate(player *p, size_t size, uint32_t stream, size_t index, void **pointer)
{
    static const vrk_alloc_options plain = VRK_ALLOC_OPTIONS_INIT;
    *pointer = vrk_allocate_fast(&p->caller, size, handle_of(stream));
    if (*pointer || size == 0) {
        return VRK_OK;
    }
    vrk_shortage shortage;
    vrk_status status =
        vrk_allocate(p->allocator, &p->caller, size, handle_of(stream), &plain, pointer, &shortage);
    return status == VRK_ERROR_OUT_OF_MEMORY ? note_oom(p, &shortage, stream, index) : status;
}

static vrk_status deallocate(player *p, void *pointer)
{
    return !pointer || vrk_deallocate_fast(&p->caller, pointer)
               ? VRK_OK
               : vrk_deallocate(p->allocator, &p->caller, pointer, (vrk_free_request){0});
}

static vrk_status empty_cache(player *p)
{
    vrk_cache *cache = vrk_next_cache(p->allocator, NULL);
    return cache ? vrk_cache_trim(cache, 0) : VRK_OK;
}

static vrk_status play_step(player *p, size_t index)
{
    const vrk_step *step = &p->recording->steps[index];
    void **pointer = &p->pointers[step->slot];
    if (step->kind == VRK_STEP_FREE) {
        p->restoring.rest = NULL;
        VRK_TRY(p->placing && *pointer ? keep_step(p, step, *pointer) : VRK_OK);
        return deallocate(p, *pointer);
    }
    *pointer = NULL;
    if (p->restoring.rest && step->stream == p->restored_segment->stream) {
        size_t offset = p->recording->details[index].id - p->restored_segment->address;
        *pointer = vrk_restore_block(&p->restoring, offset, step->size);
    }
    if (!*pointer) {
        p->restoring.rest = NULL;
        VRK_TRY(allocate(p, step->size, step->stream, index, pointer));
        p->result->refused_steps += !*pointer && step->size > 0;
    }
    return p->placing && *pointer ? keep_step(p, step, *pointer) : VRK_OK;
}

/* On a smaller device than the recorded one, empty segments make way for occupied ones. The blocks
 * of one that still does not fit are allocated afresh. */
static vrk_status restore_segment(player *p, const vrk_note *note)
{
    const vrk_settings *settings = &p->plan->settings;
    if (settings->expandable || !settings->caching || note->is_expandable || note->size == 0 ||
        note->size % VRK_SEGMENT_UNIT != 0) {
        return VRK_OK;
    }
    vrk_stream stream = handle_of(note->stream);
    p->restored_segment = note;
    vrk_status status =
        vrk_restore_segment(p->allocator, &p->caller, stream, note->size, &p->restoring);
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        VRK_TRY(empty_cache(p));
        status = vrk_restore_segment(p->allocator, &p->caller, stream, note->size, &p->restoring);
    }
    return status == VRK_ERROR_OUT_OF_MEMORY ? VRK_OK : status;
}

static vrk_status repeat_failed_request(player *p, const vrk_note *note)
{
    void *pointer;
    VRK_TRY(allocate(p, note->size, note->stream, note->step, &pointer));
    if (pointer && p->placing && p->placing->keeps_failures) {
        VRK_TRY(keep_note(p, *note));
    }
    return deallocate(p, pointer);
}

static vrk_status play_note(player *p, const vrk_note *note, bool is_earlier)
{
    p->restoring.rest = NULL;
    switch (note->kind) {
    case VRK_NOTE_SEGMENT_ADDED:
        return is_earlier ? restore_segment(p, note) : VRK_OK;
    case VRK_NOTE_OOM:
        return repeat_failed_request(p, note);
    case VRK_NOTE_EMPTY_CACHE:
        VRK_TRY(keep_note(p, *note));
        return empty_cache(p);
    case VRK_NOTE_MARKER:
        return keep_note(p, *note);
    default:
        return VRK_OK;
    }
}

static vrk_status play_all(player *p)
{
    const vrk_recording *recording = p->recording;
    size_t most_ooms = p->plan->stops_at_oom ? 1 : SIZE_MAX;
    for (vrk_cursor at = {0}; p->result->ooms < most_ooms && vrk_cursor_next(&at, recording);) {
        bool is_earlier = vrk_cursor_is_earlier(&at, recording);
        if (p->placing) {
            p->placing->time_us =
                at.note ? at.note->time_us : recording->details[at.steps - 1].time_us;
        }
        if (!is_earlier) {
            p->restoring.rest = NULL;
        }
        VRK_TRY(at.note ? play_note(p, at.note, is_earlier) : play_step(p, at.steps - 1));
        if (p->placing && is_earlier) {
            vrk_builder_begin_history(&p->placing->builder);
        }
    }
    return p->placing ? p->placing->status : VRK_OK;
}

static vrk_status play(player p)
{
    vrk_driver *driver;
    *p.result = (vrk_replay_result){0};
    VRK_TRY(vrk_sim_open(&p.plan->settings, false, &driver));
    VRK_TRY(vrk_allocator_create(driver, &p.plan->settings, NULL, &p.allocator));
    if (p.placing) {
        vrk_allocator_observe(p.allocator,
                              (vrk_observer){.notify = observe_segments, .user_data = &p});
    }
    p.pointers = calloc((size_t)p.recording->slot_count + 1, sizeof *p.pointers);
    vrk_status status = p.pointers ? play_all(&p) : vrk_fail_host_memory();
    p.result->stats = vrk_read_stats(p.allocator, vrk_next_cache(p.allocator, NULL));
    p.result->calls = vrk_sim_count_calls(driver);
    free(p.pointers);
    vrk_allocator_observe(p.allocator, (vrk_observer){0});
    vrk_allocator_destroy(p.allocator);
    return status;
}

vrk_status vrk_replay(const vrk_recording *recording, const vrk_replay_plan *plan,
                      vrk_replay_result *result)
{
    return play((player){.recording = recording, .plan = plan, .result = result});
}

vrk_status vrk_place(vrk_recording *recording, const vrk_settings *settings, bool keeps_failures)
{
    vrk_replay_plan plan = {.settings = *settings};
    vrk_replay_result result;
    placing gathered = {.keeps_failures = keeps_failures};
    vrk_status status = play(
        (player){.recording = recording, .plan = &plan, .result = &result, .placing = &gathered});
    vrk_recording placed = vrk_builder_finish(&gathered.builder);
    if (status == VRK_OK) {
        vrk_recording_swap_events(recording, &placed);
    }
    vrk_recording_destroy(&placed);
    return status;
}

size_t vrk_driver_allocs(const vrk_sim_calls *calls)
{
    return calls->segments_allocated + calls->pages_created;
}

size_t vrk_driver_frees(const vrk_sim_calls *calls)
{
    return calls->segments_freed + calls->pages_released;
}

/* In microseconds. docs/replay.md gives the sources. */
double vrk_modelled_driver_seconds(const vrk_sim_calls *calls)
{
    const struct {
        size_t count;
        double each;
    } costs[] = {
        {calls->segments_allocated, 50},     {calls->segment_bytes_allocated / VRK_MIB, 1.2},
        {calls->segments_freed, 250},        {calls->segment_bytes_freed / VRK_MIB, 15},
        {calls->pages_created, 29 + 2 + 38}, /* create, map, set access */
        {calls->pages_released, 34 + 23},    /* unmap, release */
        {calls->ranges_reserved, 2},         {calls->ranges_freed, 1},
    };
    double microseconds = 0;
    for (size_t i = 0; i < VRK_COUNT(costs); i++) {
        microseconds += (double)costs[i].count * costs[i].each;
    }
    return microseconds / 1e6;
}
