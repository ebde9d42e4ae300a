/* The process's recorder: all that history, tags, scopes and debug mode keep. It is made when one
 * of them is first wanted, and stays. */
#ifndef VRK_API_RECORDER_H
#define VRK_API_RECORDER_H

#include "api/process.h"
#include "debug/guards.h"
#include "record/kept_blocks.h"
#include "record/nvtx.h"
#include "record/oom_snapshots.h"
#include "record/pool_names.h"
#include "record/scopes.h"
#include "record/snapshot_save.h"
#include "record/trace_stream.h"

typedef struct vrk_recorder {
    vrk_event_log events;
    vrk_trace_stream *writer;
    vrk_guards *guards; /* NULL unless debug:True */
    vrk_nvtx *nvtx;     /* NULL unless nvtx:True */
    atomic_bool takes_stacks;
    atomic_bool has_history;
    atomic_bool has_reported_fault;
    atomic_bool has_sites; /* once it has, blocks keep their notes for good */

    vrk_mutex mutex; /* guards the rest; taken after the settings', and before all others */
    vrk_settings settings;
    size_t history_capacity;
    vrk_scopes scopes;
    vrk_markers markers;
    vrk_oom_snapshots oom_snapshots;
} vrk_recorder;

/* recorder.c */

/* NULL if there is none yet. */
extern _Atomic(vrk_recorder *) vrk_process_recorder;

/* Starts the allocator and makes the recorder, if need be. */
vrk_status vrk_recorder_get(vrk_recorder **recorder);

/* Follows the settings, at the start and before each change. The settings' mutex is held. */
vrk_status vrk_recorder_configure(vrk_allocator *allocator, const vrk_settings *settings);
void vrk_recorder_in_child(void);

/* Writes all that the trace and the out-of-memory snapshot still lack. */
vrk_status vrk_recorder_flush(vrk_recorder *recorder);

/* Puts the observer in or takes it out, as is now needed. The recorder's mutex is held. */
void vrk_recorder_review(vrk_recorder *recorder, bool is_opening_scope);

/* Call it before giving any block a site. */
void vrk_recorder_expect_sites(vrk_recorder *recorder);

/* Once the driver has shown a fault, says what is known of it, once. No lock may be held. */
void vrk_recorder_report_fault(vrk_recorder *recorder);

/* hooks.c: the slow path's calls into the cache, with whatever is switched on around them.
 * `from` is the return address of the public call. */

vrk_status vrk_recorded_allocate(vrk_allocator *allocator, size_t size, vrk_stream stream,
                                 const vrk_alloc_options *options, const void *from, void **pointer,
                                 vrk_shortage *shortage);
/* As vrk_allocate_cached(), for options that are to be noted. */
void *vrk_recorded_allocate_cached(size_t size, vrk_stream stream,
                                   const vrk_alloc_options *options);
vrk_status vrk_recorded_deallocate(vrk_allocator *allocator, void *pointer,
                                   vrk_free_request request, const void *from);
vrk_status vrk_recorded_resize(vrk_allocator *allocator, void *pointer, size_t size,
                               vrk_shortage *shortage);
vrk_status vrk_recorded_trim(vrk_cache *cache, size_t target);

/* Logs it for every device, if anything is being recorded. */
void vrk_record_named(vrk_named_event event);

/* Logs a pool's name and limit, now and whenever a recording starts. */
void vrk_record_new_pool(vrk_pool pool);
void vrk_record_open_pools(vrk_recorder *recorder);

/* After a pause or a resume. */
void vrk_record_pause(vrk_pool pool, uint64_t flags);
void vrk_record_resume(vrk_pool pool, vrk_status status);

/* Logs a failure whose message is the draft, and adds to that where its snapshot went. `resized`
 * is the block that failed to grow, or NULL. */
void vrk_record_oom(const vrk_shortage *shortage, const vrk_oom_info *info,
                    const vrk_alloc_options *options, const void *resized, const void *from);

#endif
