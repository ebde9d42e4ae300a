/* Snapshots, in the format of PyTorch's torch.cuda.memory._dump_snapshot. */
#ifndef VRK_OBSERVE_SNAPSHOT_H
#define VRK_OBSERVE_SNAPSHOT_H

#include "observe/tracker.h"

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

/* An earlier file of that name is replaced only by a whole new one. */
vrk_status vrk_snapshot_save(vrk_tracker *tracker, const vrk_markers *markers,
                             const vrk_settings *settings, const char *path);

#endif
