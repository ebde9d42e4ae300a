#include "record/oom_snapshots.h"

#include "base/file.h"
#include "base/text.h"

#include <string.h>
#include <time.h>

enum {
    SAVED_AT_ONCE = 3,
    SHORTEST_INTERVAL = 1, /* in seconds */
    INTERVAL_PER_COST = 20
};

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool save(vrk_event_log *events, const vrk_markers *markers, const vrk_settings *settings,
                 bool needs_failure)
{
    char path[PATH_MAX];
    if (vrk_expand_path(settings->oom_snapshot_file.text, path) != VRK_OK ||
        vrk_snapshot_save(events, markers, settings, path, needs_failure) != VRK_OK) {
        vrk_warn(vrk_allocator_warner(events->allocator), "oom_snapshot_file: %s",
                 vrk_error_draft());
        return false;
    }
    return true;
}

void vrk_oom_snapshots_add(vrk_oom_snapshots *state, vrk_event_log *events,
                           const vrk_markers *markers, const vrk_settings *settings,
                           char message[VRK_MESSAGE_MAX])
{
    if (!settings->oom_snapshot_file.text[0]) {
        return;
    }
    double start = seconds();
    state->has_skipped = state->paid_until > start + (SAVED_AT_ONCE - 1) * state->interval;
    if (!state->has_skipped) {
        state->has_file = save(events, markers, settings, false);
        double interval = INTERVAL_PER_COST * (seconds() - start);
        state->interval = interval > SHORTEST_INTERVAL ? interval : SHORTEST_INTERVAL;
        state->paid_until =
            (state->paid_until > start ? state->paid_until : start) + state->interval;
    }
    char path[PATH_MAX];
    if (state->has_file && vrk_expand_path(settings->oom_snapshot_file.text, path) == VRK_OK) {
        vrk_append(message, VRK_MESSAGE_MAX,
                   " A snapshot%s is in \"%s\", for `vramkeep tune` and `vramkeep report`.",
                   state->has_skipped ? " of an earlier failure" : "",
                   vrk_show(path, strlen(path)).text);
    }
}

void vrk_oom_snapshots_catch_up(vrk_oom_snapshots *state, vrk_event_log *events,
                                const vrk_markers *markers, const vrk_settings *settings)
{
    if (atomic_exchange(&state->has_skipped, false)) {
        save(events, markers, settings, true);
    }
}
