/* The one writer of snapshots, in the format of PyTorch's torch.cuda.memory._dump_snapshot.
 * Make the calls in the order in which they stand here. */
#ifndef VRK_FORMAT_SNAPSHOT_H
#define VRK_FORMAT_SNAPSHOT_H

#include "config/settings.h"
#include "format/events.h"
#include "format/pickle.h"

/* clang-format off */
enum { VRK_SNAPSHOT_VERSION = 2 };
#define VRK_SNAPSHOT_EMPTIED "empty-cache"

typedef enum vrk_snapshot_state {
    VRK_SNAPSHOT_FREE, VRK_SNAPSHOT_LIVE, VRK_SNAPSHOT_PENDING
} vrk_snapshot_state;

typedef enum vrk_snapshot_action {
    VRK_ACTION_ALLOC, VRK_ACTION_FREE_REQUESTED, VRK_ACTION_FREE_COMPLETED, VRK_ACTION_OOM,
    VRK_ACTION_SEGMENT_ALLOC, VRK_ACTION_SEGMENT_FREE, VRK_ACTION_SEGMENT_MAP,
    VRK_ACTION_SEGMENT_UNMAP
} vrk_snapshot_action;
/* clang-format on */

typedef struct vrk_snapshot_segment {
    int device;
    uint64_t address, stream, pool;
    bool is_large, is_expandable, is_held_by_graph;
} vrk_snapshot_segment;

typedef struct vrk_snapshot_event {
    uint64_t time_us, address, size, stream; /* a failure's address is the bytes free */
    vrk_request_options options;
    uint32_t site;
} vrk_snapshot_event;

/* A site's tag, and one of its frames. Past the last frame, `function` is NULL. */
typedef struct vrk_snapshot_frame {
    const char *tag, *function, *file;
    uint32_t line;
} vrk_snapshot_frame;

typedef struct vrk_snapshot_device {
    int number;
    size_t total_bytes;
    bool is_simulated;
} vrk_snapshot_device;

typedef struct vrk_snapshot_writer {
    vrk_snapshot_frame (*frame_of)(const void *sites, uint32_t site, size_t depth);
    const void *sites;
    uint32_t (*memos)[2];         /* zeroed, with a pair for each site */
    const vrk_settings *settings; /* NULL in a conversion, which leaves out what it does not know */
    /* The writer's own: */
    vrk_pickle_writer pickle;
    size_t bytes_in[VRK_SNAPSHOT_PENDING + 1], requested; /* of the open segment */
    bool has_history;
} vrk_snapshot_writer;

void vrk_snapshot_start(vrk_snapshot_writer *writer, FILE *out);

void vrk_snapshot_begin_segment(vrk_snapshot_writer *writer);
void vrk_snapshot_add_block(vrk_snapshot_writer *writer, vrk_snapshot_state state, uint64_t address,
                            size_t size, size_t requested, uint32_t site);
void vrk_snapshot_end_segment(vrk_snapshot_writer *writer, vrk_snapshot_segment segment);

/* Each device from 0 up has a history, and there is at least one. */
void vrk_snapshot_begin_history(vrk_snapshot_writer *writer);
void vrk_snapshot_add_event(vrk_snapshot_writer *writer, vrk_snapshot_action action,
                            vrk_snapshot_event event);

/* With no event, the cache was emptied. */
void vrk_snapshot_add_named(vrk_snapshot_writer *writer, uint64_t time_us,
                            const vrk_named_event *event);

void vrk_snapshot_begin_markers(vrk_snapshot_writer *writer);
void vrk_snapshot_add_marker(vrk_snapshot_writer *writer, int device, uint64_t time_us,
                             const char *text);

/* `allocator` names the one that made the recording, and is NULL for ours. */
vrk_status vrk_snapshot_finish(vrk_snapshot_writer *writer, const char *spelled_settings,
                               const char *allocator, const vrk_snapshot_device *devices,
                               size_t device_count);

#endif
