/* Making the recorder, and following the settings. */
#include "api/recorder.h"

#include "api/lifecycle.h"
#include "config/setting_table.h"
#include "diagnose/fault.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Unless record_events is given: */
    USUAL_HISTORY = 100000, /* for an out-of-memory snapshot */
    SHORT_HISTORY = 1000    /* for the report of a fault in debug mode */
};

_Atomic(vrk_recorder *) vrk_process_recorder;

void vrk_recorder_review(vrk_recorder *recorder, bool is_opening_scope)
{
    bool wants_notes = recorder->has_sites || recorder->history_capacity > 0 ||
                       recorder->settings.record_file.text[0] || recorder->settings.nvtx;
    bool is_needed = wants_notes || is_opening_scope || recorder->scopes.newest;
    vrk_event_log_attach(&recorder->events, is_needed, wants_notes);
}

void vrk_recorder_expect_sites(vrk_recorder *recorder)
{
    if (!recorder->has_sites || !recorder->events.has_notes) {
        vrk_mutex_lock(&recorder->mutex);
        recorder->has_sites = true;
        vrk_recorder_review(recorder, false);
        vrk_mutex_unlock(&recorder->mutex);
    }
}

static void save_skipped_failure(vrk_recorder *recorder)
{
    vrk_oom_snapshots_catch_up(&recorder->oom_snapshots, &recorder->events, &recorder->markers,
                               &recorder->settings);
}

vrk_status vrk_recorder_flush(vrk_recorder *recorder)
{
    if (recorder->oom_snapshots.has_skipped) {
        vrk_mutex_lock(&recorder->mutex);
        save_skipped_failure(recorder);
        vrk_mutex_unlock(&recorder->mutex);
    }
    return vrk_trace_stream_flush(recorder->writer);
}

void vrk_recorder_report_fault(vrk_recorder *recorder)
{
    vrk_event_log *events = &recorder->events;
    if (vrk_allocator_driver(events->allocator)->fault_code &&
        (recorder->guards || recorder->has_history) &&
        !atomic_exchange(&recorder->has_reported_fault, true)) {
        vrk_report_fault(events, recorder->guards ? &recorder->guards->frees : NULL,
                         recorder->takes_stacks);
    }
}

/* Only the parent's threads could tidy it. It is kept so that leak checkers do not complain. */
static vrk_recorder *volatile inherited;

void vrk_recorder_in_child(void)
{
    vrk_recorder *recorder = atomic_exchange(&vrk_process_recorder, NULL);
    if (recorder) {
        vrk_trace_stream_abandon(recorder->writer);
        inherited = recorder;
    }
}

static vrk_recorder *make_recorder(vrk_allocator *allocator, const vrk_settings *settings)
{
    vrk_recorder *made = aligned_alloc(_Alignof(vrk_recorder), sizeof *made);
    if (!made) {
        return NULL;
    }
    memset(made, 0, sizeof *made);
    made->events.allocator = allocator;
    made->events.sites = vrk_sites_create(vrk_allocator_warner(allocator));
    made->writer = vrk_trace_stream_create(&made->events, &vrk_live_callers);
    made->guards =
        settings->debug ? vrk_guards_create(&made->events, vrk_guard_size(settings)) : NULL;
    if (!made->events.sites || !made->writer || (settings->debug && !made->guards)) {
        free(made->events.sites);
        free(made->writer);
        free(made->guards);
        free(made);
        return NULL;
    }
    made->mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_RECORDER);
    made->nvtx = settings->nvtx ? vrk_nvtx_create(&made->events) : NULL;
    if (settings->debug) {
        vrk_allocator_force_slow_path(allocator, VRK_SLOW_FOR_DEBUG, true);
    }
    atexit(vrk_check_at_exit);
    return made;
}

static size_t history_capacity_for(const vrk_settings *settings)
{
    return VRK_SETTING_IS_GIVEN(settings, record_events) ? settings->record_events
           : settings->oom_snapshot_file.text[0]         ? USUAL_HISTORY
           : settings->debug                             ? SHORT_HISTORY
                                                         : 0;
}

static vrk_status follow_settings(vrk_recorder *recorder, const vrk_settings *settings)
{
    vrk_event_log *events = &recorder->events;
    char before[VRK_SETTINGS_MAX_LENGTH];
    char after[VRK_SETTINGS_MAX_LENGTH];
    VRK_TRY(vrk_settings_spell(&recorder->settings, before));
    VRK_TRY(vrk_settings_spell(settings, after));
    const char *file = settings->record_file.text;
    /* A recording that failed starts again only if its name is given, since that replaces it. */
    bool is_new_file = strcmp(file, recorder->settings.record_file.text) != 0 ||
                       (settings->just_given >> VRK_SETTING_record_file & 1 &&
                        !vrk_trace_stream_is_open(recorder->writer));
    if (strcmp(settings->oom_snapshot_file.text, recorder->settings.oom_snapshot_file.text) != 0) {
        save_skipped_failure(recorder);
        recorder->oom_snapshots = (vrk_oom_snapshots){0};
    }
    size_t capacity = history_capacity_for(settings);
    if (capacity || file[0]) {
        vrk_event_log_attach(events, true, true);
    }
    bool is_starting = (is_new_file && file[0]) || capacity > recorder->history_capacity;
    if (capacity != recorder->history_capacity) {
        VRK_TRY(vrk_event_log_keep_history(events, capacity));
        recorder->history_capacity = capacity;
        recorder->has_history = capacity > 0;
    }
    if (is_new_file) {
        vrk_trace_stream_close(recorder->writer);
    }
    if (is_new_file && file[0]) {
        vrk_trace_stream_open(recorder->writer, file, after);
    } else if (strcmp(before, after) != 0) {
        vrk_trace_stream_note(recorder->writer, vrk_event_log_fix_time(events), VRK_TRACE_SETTINGS,
                              after);
    }
    if (is_starting) {
        vrk_record_open_pools(recorder);
    }
    bool takes_stacks = settings->record_stacks || settings->debug;
    recorder->settings = *settings;
    recorder->has_sites |= takes_stacks;
    vrk_recorder_review(recorder, false);
    recorder->takes_stacks = takes_stacks;
    vrk_allocator_force_slow_path(events->allocator, VRK_SLOW_FOR_HISTORY,
                                  takes_stacks || recorder->nvtx);
    return VRK_OK;
}

static vrk_status start_and_follow(vrk_allocator *allocator, const vrk_settings *settings)
{
    vrk_recorder *recorder = vrk_process_recorder;
    if (!recorder && !(recorder = make_recorder(allocator, settings))) {
        return vrk_fail_host_memory();
    }
    vrk_mutex_lock(&recorder->mutex);
    vrk_process_recorder = recorder;
    vrk_status status = follow_settings(recorder, settings);
    vrk_mutex_unlock(&recorder->mutex);
    return status;
}

vrk_status vrk_recorder_configure(vrk_allocator *allocator, const vrk_settings *settings)
{
    bool is_wanted = settings->record_file.text[0] || history_capacity_for(settings) > 0 ||
                     settings->oom_snapshot_file.text[0] || settings->record_stacks ||
                     settings->leak_report || settings->debug || settings->nvtx;
    return is_wanted || vrk_process_recorder ? start_and_follow(allocator, settings) : VRK_OK;
}

vrk_status vrk_recorder_get(vrk_recorder **recorder)
{
    if (!vrk_process_recorder || !vrk_process_allocator()) {
        VRK_TRY(vrk_process_with_settings(start_and_follow));
    }
    *recorder = vrk_process_recorder;
    return VRK_OK;
}
