/* The public calls about streams, captures and private pools. */
#include "api/arguments.h"
#include "api/recorder.h"

VRK_NOINLINE static vrk_status declare_use(void *ptr, vrk_stream stream, bool is_last)
{
    if (!ptr) {
        return VRK_OK;
    }
    vrk_allocator *allocator;
    vrk_status status = vrk_process_owner_of(ptr, &allocator);
    if (status == VRK_OK) {
        status = vrk_declare_use(allocator, &vrk_this_thread, ptr, stream, is_last);
    }
    return vrk_set_last_error(status);
}

vrk_status vrk_record_stream(void *ptr, vrk_stream stream)
{
    return !ptr || vrk_declare_use_fast(&vrk_this_thread, ptr, stream)
               ? VRK_OK
               : declare_use(ptr, stream, false);
}

vrk_status vrk_mark_last_use(void *ptr, vrk_stream stream)
{
    return declare_use(ptr, stream, true);
}

static vrk_status register_stream(vrk_stream stream)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start(&allocator));
    VRK_TRY(vrk_add_registration(allocator, &vrk_this_thread, stream));
    vrk_record_named((vrk_named_event){VRK_NAMED_REGISTER_STREAM, {(uintptr_t)stream}});
    return VRK_OK;
}

vrk_status vrk_register_stream(vrk_stream stream)
{
    return vrk_set_last_error(register_stream(stream));
}

static vrk_status release_stream(vrk_stream stream)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start(&allocator));
    VRK_TRY(vrk_end_stream(allocator, &vrk_this_thread, stream));
    vrk_record_named((vrk_named_event){VRK_NAMED_RELEASE_STREAM, {(uintptr_t)stream}});
    return VRK_OK;
}

vrk_status vrk_release_stream(vrk_stream stream)
{
    return vrk_set_last_error(release_stream(stream));
}

vrk_status vrk_pool_open(vrk_pool *pool, const char *name)
{
    vrk_allocator *allocator;
    vrk_status status = pool ? vrk_process_start(&allocator) : vrk_fail_as_null("pool");
    if (status == VRK_OK && (status = vrk_pools_open(allocator, name, pool)) == VRK_OK) {
        vrk_record_new_pool(*pool);
        vrk_watch_new_pool();
    }
    return vrk_set_last_error(status);
}

vrk_status vrk_pool_use(vrk_pool pool)
{
    vrk_allocator *allocator;
    vrk_status status = vrk_process_start(&allocator);
    return vrk_set_last_error(status == VRK_OK ? vrk_pools_use(allocator, &vrk_this_thread, pool)
                                               : status);
}

static vrk_status release_pool(vrk_pool pool)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start(&allocator));
    VRK_TRY(vrk_pools_release(allocator, pool));
    if (vrk_pools_check(allocator, pool) != VRK_OK) {
        vrk_record_named((vrk_named_event){VRK_NAMED_RELEASE_POOL, {pool}});
    }
    return VRK_OK;
}

vrk_status vrk_pool_release(vrk_pool pool)
{
    return vrk_set_last_error(release_pool(pool));
}

vrk_status vrk_suspend_sync(void)
{
    vrk_allocator *allocator;
    vrk_status status = vrk_process_start(&allocator);
    if (status == VRK_OK) {
        vrk_captures_suspend(allocator, &vrk_this_thread);
    }
    return vrk_set_last_error(status);
}

vrk_status vrk_resume_sync(void)
{
    vrk_allocator *allocator;
    vrk_status status = vrk_process_start(&allocator);
    return vrk_set_last_error(status == VRK_OK ? vrk_captures_resume(allocator, &vrk_this_thread)
                                               : status);
}
