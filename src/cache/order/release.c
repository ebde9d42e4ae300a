/* The end of a stream: one that the program tells of, or that of a thread's own. */
#include "cache/fast_path.h"
#include "cache/order/fences.h"

static vrk_status mark_released(vrk_stream_state *stream, bool verifies)
{
    uint64_t now = ++stream->cache->clock;
    /* Without this last fence the stream's memory has to wait for its context's proof. */
    vrk_status status = vrk_fence_record(stream->cache, stream, verifies, NULL);
    stream->is_released = true;
    stream->released_at = now;
    vrk_stream_close_fast_path(stream);
    vrk_stream_prove(stream, 0); /* another thread may have proven its context meanwhile */
    return status;
}

/* The handle is about to be destroyed, and a call on another thread may be using it. */
static void await_handle_users(vrk_stream_state *stream)
{
    stream->references++;
    for (unsigned round = 0; stream->handle_users > 0; round++) {
        vrk_cache_pause(stream->cache, round);
    }
    stream->references--;
}

static vrk_status end_stream_in(vrk_stream_state *stream, bool verifies)
{
    stream->references++;
    vrk_status status = stream->is_released ? VRK_OK : mark_released(stream, verifies);
    await_handle_users(stream);
    stream->references--;
    return status == VRK_ERROR_DEVICE_FAULT ? status : VRK_OK;
}

vrk_status vrk_end_stream(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle)
{
    vrk_driver *driver = allocator->driver;
    vrk_stream_facts facts;
    vrk_status status = driver->ops.resolve(driver, handle, VRK_DEVICE_OF_STREAM, &facts);
    if (status != VRK_OK) {
        return status == VRK_ERROR_SHUTTING_DOWN ? VRK_OK : status;
    }
    if (facts.is_capturing) {
        return vrk_fail(VRK_ERROR_CAPTURE, "a stream cannot be released during its capture");
    }
    vrk_stream_name name = vrk_name_for(caller, handle, facts.key);
    vrk_registry_check(allocator, handle, &facts);
    vrk_registry_remove(allocator, handle, name);
    VRK_EACH_CACHE (cache, allocator) {
        vrk_cache_lock(cache);
        vrk_stream_state *stream = vrk_stream_find(cache, name);
        vrk_status ended = stream ? end_stream_in(stream, false) : VRK_OK;
        status = ended != VRK_OK ? ended : status;
        stream =
            vrk_stream_by_handle(cache, VRK_CAPTURING_STATE, facts.context, handle, name.thread);
        if (stream) {
            await_handle_users(stream);
        }
        vrk_cache_unlock(cache);
    }
    return status;
}

/* The driver may have ended the thread's stream before us, and would then make it a new one. So
 * each fence is verified. */
void vrk_end_thread(vrk_allocator *allocator, vrk_caller *caller)
{
    caller->has_ended = true;
    VRK_EACH_CACHE (cache, allocator) {
        vrk_cache_lock(cache);
        VRK_LIST_WALK (vrk_stream_state, whole, &cache->contexts, context_link) {
            vrk_stream_state *own = vrk_stream_by_handle(cache, VRK_PLAIN_STATE, whole->context,
                                                         VRK_STREAM_PER_THREAD, caller->thread);
            if (own) {
                end_stream_in(own, true);
            }
        }
        vrk_cache_unlock(cache);
    }
    vrk_stream_name any = {.thread = caller->thread};
    while (vrk_is_registered(&allocator->registry, VRK_STREAM_PER_THREAD, any)) {
        vrk_registry_remove(allocator, VRK_STREAM_PER_THREAD, any);
    }
}
