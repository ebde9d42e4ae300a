/* The public calls for tags, markers, snapshots, lists of holders, and scopes. */
#include "api/arguments.h"
#include "api/recorder.h"
#include "base/file.h"
#include "base/text.h"
#include "record/holders.h"

#include <string.h>

/* Pushes that found no room for their tag, and those inside them. */
static VRK_THREAD_LOCAL uint32_t tags_left_out;

static vrk_status push_tag(const char *tag)
{
    vrk_recorder *recorder;
    VRK_TRY(tag ? vrk_recorder_get(&recorder) : vrk_fail_as_null("tag"));
    vrk_recorder_expect_sites(recorder);
    uint32_t site = tags_left_out ? VRK_NO_SITE
                                  : vrk_site_for_tag(recorder->events.sites, vrk_thread_site, tag);
    if (site == VRK_NO_SITE) {
        tags_left_out++;
    } else {
        vrk_thread_site = site;
    }
    return VRK_OK;
}

vrk_status vrk_push_tag(const char *tag)
{
    return vrk_set_last_error(push_tag(tag));
}

vrk_status vrk_pop_tag(void)
{
    const vrk_recorder *recorder = vrk_process_recorder;
    if (tags_left_out) {
        tags_left_out--;
    } else if (recorder && vrk_thread_site != VRK_NO_SITE) {
        vrk_thread_site = vrk_site_of(recorder->events.sites, vrk_thread_site)->parent;
    } else {
        return vrk_set_last_error(
            vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "this thread has no tag to pop"));
    }
    return VRK_OK;
}

static vrk_status mark(const char *text)
{
    vrk_allocator *allocator;
    VRK_TRY(text ? vrk_process_start(&allocator) : vrk_fail_as_null("text"));
    vrk_recorder *recorder = vrk_process_recorder;
    if (!recorder) {
        return VRK_OK;
    }
    vrk_shown_text shown = vrk_show(text, strlen(text));
    vrk_nvtx_add_marker(recorder->nvtx, shown.text, 0);
    vrk_mutex_lock(&recorder->mutex);
    uint64_t time_us = vrk_event_log_fix_time(&recorder->events);
    vrk_status status = recorder->history_capacity
                            ? vrk_markers_add(&recorder->markers, time_us, shown.text)
                            : VRK_OK;
    vrk_trace_stream_note(recorder->writer, time_us, VRK_TRACE_MARKER, shown.text);
    vrk_mutex_unlock(&recorder->mutex);
    return status;
}

vrk_status vrk_add_marker(const char *text)
{
    return vrk_set_last_error(mark(text));
}

static vrk_status save_snapshot(const char *pattern)
{
    vrk_recorder *recorder;
    char path[PATH_MAX];
    VRK_TRY(pattern ? vrk_expand_path(pattern, path) : vrk_fail_as_null("path"));
    VRK_TRY(vrk_recorder_get(&recorder));
    vrk_mutex_lock(&recorder->mutex);
    vrk_status status =
        vrk_snapshot_save(&recorder->events, &recorder->markers, &recorder->settings, path, false);
    vrk_mutex_unlock(&recorder->mutex);
    return status;
}

vrk_status vrk_save_snapshot(const char *path)
{
    return vrk_set_last_error(save_snapshot(path));
}

vrk_status vrk_flush_recording(void)
{
    vrk_allocator *allocator;
    vrk_status status = vrk_process_start(&allocator);
    vrk_recorder *recorder = vrk_process_recorder;
    return vrk_set_last_error(status == VRK_OK && recorder ? vrk_recorder_flush(recorder) : status);
}

static vrk_status recorder_for(int device, vrk_recorder **recorder)
{
    VRK_TRY(vrk_recorder_get(recorder));
    return vrk_allocator_check_device((*recorder)->events.allocator, device);
}

static vrk_status visit_holders(int device, vrk_grouping grouping, vrk_holder_visitor visit,
                                void *user_data)
{
    vrk_recorder *recorder;
    VRK_TRY(visit ? recorder_for(device, &recorder) : vrk_fail_as_null("visit"));
    return vrk_holders_visit(&recorder->events, device, true, grouping, visit, user_data);
}

vrk_status vrk_visit_holders(int device, vrk_grouping grouping, vrk_holder_visitor visit,
                             void *user_data)
{
    return vrk_set_last_error(visit_holders(device, grouping, visit, user_data));
}

typedef struct holders_wanted {
    int device;
    vrk_grouping grouping;
} holders_wanted;

static vrk_status describe_holders(vrk_emitter *emitter, const void *subject)
{
    const holders_wanted *wanted = subject;
    vrk_recorder *recorder;
    VRK_TRY(recorder_for(wanted->device, &recorder));
    return vrk_holders_emit(&recorder->events, wanted->device, wanted->grouping, emitter);
}

vrk_status vrk_print_holders(FILE *out, int device, vrk_grouping grouping, vrk_format format)
{
    holders_wanted wanted = {device, grouping};
    return vrk_set_last_error(vrk_describe_to_file(out, format, describe_holders, &wanted));
}

vrk_status vrk_format_holders(char **text, int device, vrk_grouping grouping, vrk_format format)
{
    holders_wanted wanted = {device, grouping};
    return vrk_set_last_error(vrk_describe_to_text(text, format, describe_holders, &wanted));
}

static vrk_status begin_scope(vrk_scope *scope, int device)
{
    vrk_recorder *recorder;
    VRK_TRY(scope ? recorder_for(device, &recorder) : vrk_fail_as_null("scope"));
    vrk_mutex_lock(&recorder->mutex);
    vrk_recorder_review(recorder, true);
    vrk_status status = vrk_scopes_begin(&recorder->scopes, &recorder->events, device, scope);
    vrk_mutex_unlock(&recorder->mutex);
    return status;
}

vrk_status vrk_scope_begin(vrk_scope *scope, int device)
{
    return vrk_set_last_error(begin_scope(scope, device));
}

static vrk_status read_scope(vrk_scope scope, vrk_scope_stats *stats, bool ends)
{
    vrk_recorder *recorder;
    vrk_scope_stats read;
    VRK_TRY(vrk_recorder_get(&recorder));
    vrk_mutex_lock(&recorder->mutex);
    vrk_status status = vrk_scopes_read(&recorder->scopes, &recorder->events, scope, &read);
    if (status == VRK_OK && (stats || !ends)) {
        status = vrk_write_struct(stats, &read, sizeof read);
    }
    if (status == VRK_OK && ends) {
        vrk_scopes_end(&recorder->scopes, scope);
        vrk_recorder_review(recorder, false);
    }
    vrk_mutex_unlock(&recorder->mutex);
    return status;
}

vrk_status vrk_scope_read(vrk_scope scope, vrk_scope_stats *stats)
{
    return vrk_set_last_error(read_scope(scope, stats, false));
}

vrk_status vrk_scope_end(vrk_scope scope, vrk_scope_stats *stats)
{
    return vrk_set_last_error(read_scope(scope, stats, true));
}
