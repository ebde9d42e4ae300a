/* The public calls that limit and pause pools, and that share blocks between processes. */
#include "api/arguments.h"
#include "api/recorder.h"
#include "heap/sizes.h"

static vrk_status set_limit(vrk_pool pool, size_t bytes)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start(&allocator));
    VRK_TRY(vrk_pools_set_limit(allocator, pool, bytes));
    vrk_record_named(vrk_limit_event(pool, bytes));
    vrk_watch_pools(allocator);
    return VRK_OK;
}

vrk_status vrk_pool_set_limit(vrk_pool pool, size_t bytes)
{
    return vrk_set_last_error(set_limit(pool, bytes));
}

static vrk_status get_stats(vrk_pool pool, int device, vrk_pool_stats *stats)
{
    vrk_allocator *allocator;
    vrk_pool_stats read;
    VRK_TRY(vrk_process_start_on(device, &allocator));
    VRK_TRY(vrk_read_pool_stats(allocator, pool, device, &read));
    return vrk_write_struct(stats, &read, sizeof read);
}

vrk_status vrk_pool_get_stats(vrk_pool pool, int device, vrk_pool_stats *stats)
{
    return vrk_set_last_error(get_stats(pool, device, stats));
}

/* Debug mode's freed blocks would be copied by a pause, and could keep the room from a resume. */
static void drain_quarantine(const vrk_allocator *allocator)
{
    const vrk_recorder *recorder = vrk_process_recorder;
    if (!recorder || !recorder->guards) {
        return;
    }
    VRK_EACH_CACHE (cache, allocator) {
        vrk_guards_drain(recorder->guards, cache);
    }
}

static vrk_status pause_pool(vrk_pool pool, uint64_t flags)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start(&allocator));
    if (flags & ~(uint64_t)VRK_PAUSE_DISCARD) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "the flags %#llx are unknown",
                        (unsigned long long)(flags & ~(uint64_t)VRK_PAUSE_DISCARD));
    }
    drain_quarantine(allocator);
    VRK_TRY(vrk_pools_pause(allocator, &vrk_this_thread, pool, !flags));
    vrk_record_pause(pool, flags);
    vrk_watch_pools(allocator);
    return VRK_OK;
}

vrk_status vrk_pool_pause(vrk_pool pool, uint64_t flags)
{
    return vrk_set_last_error(pause_pool(pool, flags));
}

static vrk_status resume_pool(vrk_pool pool)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start(&allocator));
    drain_quarantine(allocator);
    vrk_status status = vrk_pools_resume(allocator, &vrk_this_thread, pool);
    vrk_record_resume(pool, status);
    vrk_watch_pools(allocator);
    return status;
}

vrk_status vrk_pool_resume(vrk_pool pool)
{
    return vrk_set_last_error(resume_pool(pool));
}

static vrk_status export_block(void *ptr, int *descriptor)
{
    vrk_allocator *allocator;
    if (!descriptor) {
        return vrk_fail_as_null("descriptor");
    }
    *descriptor = -1;
    VRK_TRY(vrk_process_owner_of(ptr, &allocator));
    return vrk_export_block(allocator, &vrk_this_thread, ptr, descriptor);
}

vrk_status vrk_export(void *ptr, int *descriptor)
{
    return vrk_set_last_error(export_block(ptr, descriptor));
}

static vrk_status import_block(void **ptr, int descriptor, size_t size, int device)
{
    vrk_allocator *allocator;
    if (!ptr) {
        return vrk_fail_as_null("ptr");
    }
    *ptr = NULL;
    VRK_TRY(vrk_process_start_on(device, &allocator));
    if (descriptor < 0 || size - 1 >= VRK_REQUEST_MAX) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "no block has descriptor %d and size %zu",
                        descriptor, size);
    }
    return vrk_imports_open(allocator, descriptor, size, device, ptr);
}

vrk_status vrk_import(void **ptr, int descriptor, size_t size, int device)
{
    return vrk_set_last_error(import_block(ptr, descriptor, size, device));
}

vrk_status vrk_close_import(void *ptr)
{
    vrk_allocator *allocator;
    vrk_status status = ptr ? vrk_process_owner_of(ptr, &allocator) : VRK_OK;
    return vrk_set_last_error(ptr && status == VRK_OK ? vrk_imports_close(allocator, ptr) : status);
}
