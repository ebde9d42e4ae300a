/* The public calls that free blocks, and that give cached memory back. */

#include "api/recorder.h"
#include "cache/fast_path.h"

VRK_NOINLINE static vrk_status deallocate(void *ptr, vrk_free_kind kind, vrk_stream stream)
{
    if (!ptr) {
        return VRK_OK;
    }
    vrk_allocator *allocator;
    vrk_status status = vrk_process_owner_of(ptr, &allocator);
    if (status == VRK_OK) {
        status = vrk_recorded_deallocate(allocator, ptr,
                                         (vrk_free_request){.kind = kind, .stream = stream},
                                         __builtin_return_address(0));
    }
    if (status == VRK_OK && kind != VRK_FREE_DEFERRED) {
        vrk_watch_after_call();
    }
    return vrk_set_last_error(status);
}

VRK_INLINE vrk_status free_as(void *ptr, vrk_free_kind kind, vrk_stream stream)
{
    vrk_status status = vrk_deallocate_fast(&vrk_this_thread, ptr, kind, stream);
    if (VRK_LIKELY(status == VRK_OK)) {
        return VRK_OK;
    }
    return status == VRK_TAKE_SLOW_PATH ? deallocate(ptr, kind, stream)
                                        : vrk_set_last_error(status);
}

vrk_status vrk_free(void *ptr)
{
    return free_as(ptr, VRK_FREE_PLAIN, NULL);
}

vrk_status vrk_free_on_stream(void *ptr, vrk_stream stream)
{
    return free_as(ptr, VRK_FREE_ON_STREAM, stream);
}

vrk_status vrk_free_sync(void *ptr)
{
    return free_as(ptr, VRK_FREE_SYNC, NULL);
}

vrk_status vrk_free_deferred(void *ptr)
{
    return free_as(ptr, VRK_FREE_DEFERRED, NULL);
}

static vrk_status trim(int device, vrk_memory_kind kind, size_t target)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start_on(device, &allocator));
    vrk_cache *cache = vrk_allocator_find_cache(allocator, device, kind);
    VRK_TRY(cache ? vrk_recorded_trim(cache, target) : VRK_OK);
    vrk_watch_pools(allocator);
    return VRK_OK;
}

vrk_status vrk_trim(int device, size_t target_bytes)
{
    return vrk_set_last_error(trim(device, VRK_MEMORY_DEVICE, target_bytes));
}

vrk_status vrk_empty_device_cache(int device)
{
    vrk_status status = trim(device, VRK_MEMORY_DEVICE, 0);
    return vrk_set_last_error(status == VRK_OK ? trim(device, VRK_MEMORY_MANAGED, 0) : status);
}

vrk_status vrk_empty_cache(void)
{
    vrk_allocator *allocator;
    vrk_status status = vrk_set_last_error(vrk_process_start(&allocator));
    if (status != VRK_OK) {
        return status;
    }
    /* One device's failure does not keep the others full. */
    VRK_EACH_CACHE (cache, allocator) {
        vrk_status emptied = vrk_set_last_error(vrk_recorded_trim(cache, 0));
        status = emptied != VRK_OK ? emptied : status;
    }
    vrk_watch_pools(allocator);
    return status;
}
