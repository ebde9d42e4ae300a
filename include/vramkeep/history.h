/* Explaining memory use: tags, markers, snapshots, lists of what is live, and measured scopes.
 *
 * The settings record_file, record_events and record_stacks start and stop recording, in
 * VRAMKEEP_ALLOC_CONF or at any time through vrk_configure(). */
#ifndef VRAMKEEP_HISTORY_H
#define VRAMKEEP_HISTORY_H

#include <stdio.h>
#include <vramkeep/types.h>

/* Labels this thread's allocations until the matching pop. Tags nest, as in "model/encoder". A
 * tag in vrk_alloc_options takes their place for that one allocation. */
VRK_API vrk_status vrk_push_tag(const char *tag);
VRK_API vrk_status vrk_pop_tag(void);

/* Puts a marker, such as "epoch 3", in whatever is being recorded. */
VRK_API vrk_status vrk_add_marker(const char *text);

/* Writes the segments of every device, and the history if one is kept, in PyTorch's snapshot
 * format. In the name %p is the process id, %r the rank and %h the host. */
VRK_API vrk_status vrk_save_snapshot(const char *path);

/* Writes all pending events to record_file, and any unsaved failure to oom_snapshot_file. It gives
 * VRK_ERROR_IO if record_file could not be written. */
VRK_API vrk_status vrk_flush_recording(void);

typedef enum vrk_grouping {
    VRK_GROUP_BY_TAG = 0,
    VRK_GROUP_BY_SITE = 1, /* by tag and call stack; stacks need record_stacks:True */
    VRK_GROUP_BY_ALLOCATION = 2,
} vrk_grouping;

/* A holder is a group of live allocations with the same kind of memory and the same tag or site. */
typedef struct vrk_holder {
    size_t struct_size;
    vrk_memory_kind kind;
    const char *tag;           /* "" if none */
    const char *const *frames; /* innermost first, each as "function (file+offset)" */
    size_t frame_count;
    void *pointer; /* one of the allocations */
    size_t allocations;
    size_t requested_bytes;
    size_t allocated_bytes;
} vrk_holder;

/* Calls `visit` for each holder on a device, and of pinned memory, largest first. No lock is held,
 * so the visitor may call the library. `holder` is valid only until the visitor returns. */
typedef void (*vrk_holder_visitor)(const vrk_holder *holder, void *user_data);
VRK_API vrk_status vrk_visit_holders(int device, vrk_grouping grouping, vrk_holder_visitor visit,
                                     void *user_data);

/* The same list as a table or JSON. The caller frees `text` with free(). */
VRK_API vrk_status vrk_print_holders(FILE *out, int device, vrk_grouping grouping,
                                     vrk_format format);
VRK_API vrk_status vrk_format_holders(char **text, int device, vrk_grouping grouping,
                                      vrk_format format);

/* A scope measures one device's peaks between its beginning and its end, over all threads. Scopes
 * may nest or overlap. They do not change the statistics, and vrk_reset_peak_stats() does not
 * change them. */
typedef uint64_t vrk_scope;

typedef struct vrk_scope_stats {
    size_t struct_size;
    size_t start_allocated_bytes;
    size_t peak_allocated_bytes; /* with what was there at the start */
    size_t allocated_bytes;      /* now */
    size_t start_reserved_bytes;
    size_t peak_reserved_bytes;
    size_t reserved_bytes;
} vrk_scope_stats;

VRK_API vrk_status vrk_scope_begin(vrk_scope *scope, int device);
VRK_API vrk_status vrk_scope_read(vrk_scope scope, vrk_scope_stats *stats);
VRK_API vrk_status vrk_scope_end(vrk_scope scope, vrk_scope_stats *stats); /* which may be NULL */

#endif
