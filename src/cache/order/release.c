/* The end of a stream that the program tells of. */
#include "cache/order/order.h"

static vrk_status mark_released(vrk_stream_state *stream)
{
    uint64_t now = ++stream->cache->clock;
    /* Without this last fence the stream's memory has to wait for a synchronisation. */
    vrk_status status = vrk_fence_record(stream);
    stream->is_released = true;
    stream->released_at = now;
    stream->fast_arena = NULL;
    vrk_stream_prove(stream, stream->proven); /* another thread may have polled it already */
    return status;
}

/* The program is about to destroy the handle. A free on another thread may be using it, and may
 * even undo the release by looking at the stream. */
static vrk_status end_stream_in(vrk_stream_state *stream)
{
    vrk_status status = VRK_OK;
    stream->references++;
    for (unsigned round = 0; !stream->is_released || stream->handle_users > 0; round++) {
        if (!stream->is_released) {
            status = mark_released(stream);
        } else {
            vrk_cache_pause(stream->cache, round);
        }
    }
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
    for (vrk_cache *cache = allocator->caches; cache; cache = cache->next) {
        vrk_cache_lock(cache);
        vrk_stream_state *stream = vrk_stream_find(cache, facts.key, caller->thread);
        vrk_status ended = stream ? end_stream_in(stream) : VRK_OK;
        status = ended != VRK_OK ? ended : status;
        vrk_cache_unlock(cache);
    }
    return status;
}
