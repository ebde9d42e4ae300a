/* The snapshots that oom_snapshot_file asks for. One takes tens of milliseconds, and some programs
 * run out of memory as a matter of course, so a run of failures is saved only now and then. */
#ifndef VRK_RECORD_OOM_SNAPSHOTS_H
#define VRK_RECORD_OOM_SNAPSHOTS_H

#include "record/snapshot_save.h"

/* Start it zeroed. Calls are made one at a time. */
typedef struct vrk_oom_snapshots {
    double paid_until; /* each snapshot moves this on by `interval`, from no earlier than now */
    double interval;
    bool has_file;
    atomic_bool has_skipped; /* the latest failure is not in the file */
} vrk_oom_snapshots;

/* For a failure that has been logged. It adds to the message where the snapshot is. */
void vrk_oom_snapshots_add(vrk_oom_snapshots *state, vrk_event_log *events,
                           const vrk_markers *markers, const vrk_settings *settings,
                           char message[VRK_MESSAGE_MAX]);

/* Saves a failure that was skipped, unless it has left the history. */
void vrk_oom_snapshots_catch_up(vrk_oom_snapshots *state, vrk_event_log *events,
                                const vrk_markers *markers, const vrk_settings *settings);

#endif
