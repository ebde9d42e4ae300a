/* What recording, debug mode and NVTX add to a call that takes the slow path. */
#include "api/arguments.h"
#include "api/recorder.h"
#include "base/descriptor.h"
#include "base/text.h"
#include "heap/sizes.h"

#include <string.h>
#include <unistd.h>
#include <vramkeep/debug.h>

static uint32_t site_of_tag(vrk_recorder *recorder, const char *tag)
{
    if (!tag) {
        return vrk_thread_site;
    }
    vrk_recorder_expect_sites(recorder);
    return vrk_site_for_tag(recorder->events.sites, VRK_NO_SITE, tag);
}

static uint32_t site_of_call(vrk_recorder *recorder, const char *tag, const void *from)
{
    uint32_t site = site_of_tag(recorder, tag);
    return recorder->takes_stacks ? vrk_site_for_stack(recorder->events.sites, site, from) : site;
}

static void end_call(vrk_recorder *recorder)
{
    vrk_nvtx_end(recorder->nvtx);
    if (recorder->events.flush_due) {
        vrk_trace_stream_catch_up(recorder->writer);
    }
    vrk_recorder_report_fault(recorder);
}

static void record_reserve(vrk_recorder *recorder, size_t size, vrk_stream stream)
{
    const vrk_caller *caller = &vrk_this_thread;
    uint64_t number = stream == VRK_STREAM_LEGACY ? 0 : (uintptr_t)stream;
    number += stream == VRK_STREAM_PER_THREAD ? 16 * caller->thread : 0;
    vrk_event_log_add_named(&recorder->events, caller->last_cache,
                            (vrk_named_event){VRK_NAMED_RESERVE, {number, caller->pool, size}});
}

vrk_status vrk_recorded_allocate(vrk_allocator *allocator, size_t size, vrk_stream stream,
                                 const vrk_alloc_options *options, const void *from, void **pointer,
                                 vrk_shortage *shortage)
{
    vrk_caller *caller = &vrk_this_thread;
    vrk_recorder *recorder = vrk_process_recorder;
    if (!recorder && !(options->tag && vrk_recorder_get(&recorder) == VRK_OK)) {
        return vrk_allocate(allocator, caller, size, stream, options, pointer, shortage);
    }
    vrk_guards *guards = recorder->guards;
    uint32_t tag_in_force = vrk_thread_site;
    vrk_thread_site = site_of_call(recorder, options->tag, from);
    vrk_thread_options = vrk_entry_options_for(options);
    vrk_nvtx_begin(recorder->nvtx, "vrk_malloc", size);
    vrk_status status = vrk_allocate(allocator, caller, size, stream, options, pointer, shortage);
    if (status == VRK_ERROR_OUT_OF_MEMORY && guards && vrk_guards_drain(guards, shortage->cache)) {
        status = vrk_allocate(allocator, caller, size, stream, options, pointer, shortage);
    }
    vrk_thread_site = tag_in_force;
    vrk_thread_options = (vrk_entry_options){0};
    if (status == VRK_OK && options->flags & VRK_ALLOC_RESERVE) {
        record_reserve(recorder, size, stream);
    }
    if (status == VRK_OK && recorder->events.grown) {
        vrk_event_log_add_outside(&recorder->events);
    }
    if (status == VRK_OK || status == VRK_ERROR_OUT_OF_MEMORY) {
        vrk_nvtx_start(recorder->nvtx);
    }
    if (status == VRK_OK && guards) {
        vrk_guards_adopt(guards, caller, *pointer, stream, options);
    }
    end_call(recorder);
    return status;
}

void *vrk_recorded_allocate_cached(size_t size, vrk_stream stream, const vrk_alloc_options *options)
{
    vrk_recorder *recorder = vrk_process_recorder;
    if (!recorder || recorder->takes_stacks) {
        return NULL;
    }
    uint32_t tag_in_force = vrk_thread_site;
    vrk_thread_site = site_of_tag(recorder, options->tag);
    vrk_thread_options = vrk_entry_options_for(options);
    void *pointer = vrk_allocate_cached(&vrk_this_thread, size, stream, options);
    vrk_thread_site = tag_in_force;
    vrk_thread_options = (vrk_entry_options){0};
    return pointer;
}

vrk_status vrk_recorded_deallocate(vrk_allocator *allocator, void *pointer,
                                   vrk_free_request request, const void *from)
{
    vrk_caller *caller = &vrk_this_thread;
    vrk_recorder *recorder = vrk_process_recorder;
    if (!recorder) {
        return vrk_deallocate(allocator, caller, pointer, request);
    }
    /* A host callback must not wait for a file, nor run a tool that may call the driver. */
    bool may_block = request.kind != VRK_FREE_DEFERRED;
    if (may_block) {
        vrk_nvtx_begin(recorder->nvtx, "vrk_free", 0);
    }
    vrk_status status = recorder->guards
                            ? vrk_guards_free(recorder->guards, caller, pointer, request,
                                              site_of_call(recorder, NULL, from))
                            : vrk_deallocate(allocator, caller, pointer, request);
    if (may_block) {
        end_call(recorder);
    }
    return status;
}

vrk_status vrk_recorded_resize(vrk_allocator *allocator, void *pointer, size_t size,
                               vrk_shortage *shortage)
{
    vrk_caller *caller = &vrk_this_thread;
    vrk_recorder *recorder = vrk_process_recorder;
    if (!recorder) {
        return vrk_resize_block(allocator, caller, pointer, size, shortage);
    }
    vrk_block_view before = vrk_view_live(allocator, caller, pointer);
    vrk_nvtx_begin(recorder->nvtx, "vrk_resize", size);
    vrk_status status = vrk_resize_block(allocator, caller, pointer, size, shortage);
    if (status == VRK_OK) {
        vrk_log_resize(&recorder->events, &before, size, NULL);
        vrk_event_log_add_outside(&recorder->events);
    }
    end_call(recorder);
    return status;
}

vrk_status vrk_recorded_trim(vrk_cache *cache, size_t target)
{
    vrk_recorder *recorder = vrk_process_recorder;
    if (!recorder) {
        return vrk_cache_trim(cache, target);
    }
    vrk_nvtx_begin(recorder->nvtx, "vrk_trim", target);
    if (recorder->guards) {
        vrk_guards_drain(recorder->guards, cache);
    }
    vrk_status status = vrk_cache_trim(cache, target);
    if (status == VRK_OK && target == 0) {
        vrk_event_log_add(&recorder->events, cache, (vrk_entry){.kind = VRK_ENTRY_EMPTIED});
    } else if (status == VRK_OK) {
        vrk_event_log_add_named(&recorder->events, cache,
                                (vrk_named_event){VRK_NAMED_TRIM, {target}});
    }
    end_call(recorder);
    return status;
}

void vrk_record_named(vrk_named_event event)
{
    vrk_recorder *recorder = vrk_process_recorder;
    if (recorder) {
        vrk_event_log_add_named(&recorder->events, NULL, event);
    }
}

static _Atomic vrk_pool latest_pool;

static void describe_pool(vrk_recorder *recorder, vrk_pool pool)
{
    vrk_event_log *log = &recorder->events;
    vrk_pool_stats stats;
    vrk_named_event events[2];
    size_t count = vrk_read_pool_stats(log->allocator, pool, 0, &stats) == VRK_OK
                       ? vrk_describe_pool(log->sites, &stats, events)
                       : 0;
    for (size_t i = 0; i < count; i++) {
        vrk_event_log_add_named(log, NULL, events[i]);
    }
}

void vrk_record_new_pool(vrk_pool pool)
{
    vrk_pool latest = latest_pool;
    while (latest < pool && !atomic_compare_exchange_weak(&latest_pool, &latest, pool)) {
    }
    vrk_recorder *recorder = vrk_process_recorder;
    if (recorder) {
        describe_pool(recorder, pool);
    }
}

void vrk_record_open_pools(vrk_recorder *recorder)
{
    for (vrk_pool pool = 1; pool <= latest_pool; pool++) {
        describe_pool(recorder, pool);
    }
}

/* It adds to the message where the snapshot went. */
static void save_failure(vrk_recorder *recorder, char message[VRK_MESSAGE_MAX])
{
    vrk_trace_stream_flush(recorder->writer);
    vrk_mutex_lock(&recorder->mutex);
    vrk_oom_snapshots_add(&recorder->oom_snapshots, &recorder->events, &recorder->markers,
                          &recorder->settings, message);
    vrk_mutex_unlock(&recorder->mutex);
}

void vrk_record_pause(vrk_pool pool, uint64_t flags)
{
    vrk_recorder *recorder = vrk_process_recorder;
    if (recorder) {
        vrk_nvtx_begin(recorder->nvtx, "recording a pause", pool);
        vrk_log_pause(&recorder->events, pool, flags);
        end_call(recorder);
    }
}

void vrk_record_resume(vrk_pool pool, vrk_status status)
{
    vrk_recorder *recorder = vrk_process_recorder;
    if (recorder && status == VRK_OK) {
        vrk_nvtx_begin(recorder->nvtx, "recording a resume", pool);
        vrk_log_resume(&recorder->events, pool);
        end_call(recorder);
    } else if (recorder && status == VRK_ERROR_OUT_OF_MEMORY) {
        char message[VRK_MESSAGE_MAX] = "";
        vrk_append(message, sizeof message, "%s", vrk_error_draft());
        if (vrk_log_failed_resume(&recorder->events, pool)) {
            save_failure(recorder, message);
        }
        vrk_error_write("%s", message);
    }
}

void vrk_record_oom(const vrk_shortage *shortage, const vrk_oom_info *info,
                    const vrk_alloc_options *options, const void *resized, const void *from)
{
    vrk_recorder *recorder = vrk_process_recorder;
    if (!recorder || info->kind != VRK_MEMORY_DEVICE || shortage->requested > VRK_REQUEST_MAX) {
        return;
    }
    char message[VRK_MESSAGE_MAX] = "";
    vrk_append(message, sizeof message, "%s", vrk_error_draft());
    vrk_nvtx_begin(recorder->nvtx, "recording a failure", 0);
    vrk_entry failure = {.kind = VRK_EVENT_OOM,
                         .address = info->device_free_bytes,
                         .size = shortage->requested,
                         .stream = shortage->stream,
                         .pool = options->pool ? options->pool : vrk_this_thread.pool,
                         .options = vrk_entry_options_for(options),
                         .site = site_of_call(recorder, options->tag, from)};
    if (resized) {
        vrk_block_view view = vrk_view_live(recorder->events.allocator, &vrk_this_thread, resized);
        vrk_log_resize(&recorder->events, &view, view.block.requested, &failure);
    } else {
        vrk_event_log_add(&recorder->events, shortage->cache, failure);
    }
    save_failure(recorder, message);
    vrk_nvtx_end(recorder->nvtx);
    vrk_error_write("%s", message);
}

/* The public calls of debug mode are here because every program links this file, and so a debugger
 * finds them even where the library is static. */

static vrk_status check_memory(size_t *faults)
{
    vrk_allocator *allocator;
    VRK_TRY(faults ? vrk_process_start(&allocator) : vrk_fail_as_null("faults"));
    vrk_recorder *recorder = vrk_process_recorder;
    *faults = 0;
    if (!recorder || !recorder->guards) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "vrk_check_memory needs the setting debug:True");
    }
    vrk_status status = vrk_guards_check(recorder->guards);
    *faults = recorder->guards->faults;
    vrk_recorder_report_fault(recorder);
    return status;
}

vrk_status vrk_check_memory(size_t *faults)
{
    return vrk_set_last_error(check_memory(faults));
}

vrk_status vrk_describe_address(const void *address, char *text, size_t capacity)
{
    if (!text || capacity == 0) {
        return vrk_set_last_error(
            vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "there is no room for the text"));
    }
    const vrk_recorder *recorder = vrk_process_recorder;
    text[0] = '\0';
    vrk_describe(vrk_process_allocator(), recorder ? &recorder->events : NULL,
                 recorder && recorder->guards ? &recorder->guards->frees : NULL, (uintptr_t)address,
                 text, capacity);
    return VRK_OK;
}

void vrk_print_address(const void *address)
{
    char text[2 * VRK_MESSAGE_MAX];
    vrk_describe_address(address, text, sizeof text - 1);
    vrk_append(text, sizeof text, "\n");
    vrk_write_all(STDERR_FILENO, text, strlen(text));
}
