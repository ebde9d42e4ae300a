/* Saving the allocator's blocks and history as a snapshot. */
#ifndef VRK_RECORD_SNAPSHOT_SAVE_H
#define VRK_RECORD_SNAPSHOT_SAVE_H

#include "record/event_log.h"

enum {
    VRK_MOST_MARKERS = 4096
};

/* The latest markers. Start it zeroed. */
typedef struct vrk_markers {
    size_t count; /* of all there have been */
    struct vrk_marker {
        uint64_t time_us;
        char *text;
    } ring[VRK_MOST_MARKERS];
} vrk_markers;

vrk_status vrk_markers_add(vrk_markers *markers, uint64_t time_us, const char *text);

/* An earlier file of that name is replaced only by a whole new one. With `needs_failure`, it
 * writes nothing unless the history has a failure in it. */
vrk_status vrk_snapshot_save(vrk_event_log *events, const vrk_markers *markers,
                             const vrk_settings *settings, const char *path, bool needs_failure);

#endif
