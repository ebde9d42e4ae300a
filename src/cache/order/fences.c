/* Fences: events that, once finished, prove a stream's work done up to the time they carry. */
#include "cache/order/order.h"

/* Misses do the polling. This keeps a program that never misses from piling events up. */
enum {
    FENCES_BEFORE_POLLING = 64
};

void vrk_stream_prove(vrk_stream_state *stream, uint64_t stamp)
{
    if (stream->is_released && stamp >= stream->released_at) {
        stamp = VRK_END_OF_TIME;
    }
    stream->proven = vrk_max(stream->proven, stamp);
    VRK_LIST_EACH (vrk_use, use, &stream->waiting, link) {
        if (use->until > stream->proven) {
            break;
        }
        vrk_use_end(use);
    }
}

void vrk_fence_release(vrk_stream_state *stream, vrk_fence *fence)
{
    if (--fence->references == 0) {
        vrk_driver *driver = stream->cache->driver;
        driver->ops.drop_event(driver, stream->context, fence->event);
        vrk_slab_give(&stream->cache->fence_records, fence);
    }
}

/* Another thread may have retired it already, while this one waited on it. */
void vrk_fence_retire(vrk_stream_state *stream, vrk_fence *fence)
{
    if (!vrk_list_is_empty(&fence->link)) {
        vrk_list_remove(&fence->link);
        stream->fence_count--;
        stream->cache->fence_count--;
        vrk_fence_release(stream, fence);
    }
}

static vrk_status poll_stream(vrk_stream_state *stream)
{
    vrk_driver *driver = stream->cache->driver;
    VRK_LIST_EACH (vrk_fence, fence, &stream->fences, link) {
        bool is_done = fence->stamp <= stream->proven;
        vrk_status status =
            is_done ? VRK_OK : driver->ops.query(driver, stream->context, fence->event, &is_done);
        if (vrk_is_fatal(status) || (status == VRK_OK && !is_done)) {
            return status;
        }
        if (status == VRK_OK) {
            vrk_stream_prove(stream, fence->stamp);
        } else {
            vrk_stream_want_fence(stream); /* an event that cannot be read proves nothing */
        }
        vrk_fence_retire(stream, fence);
    }
    return VRK_OK;
}

vrk_status vrk_cache_poll(vrk_cache *cache)
{
    VRK_LIST_EACH (vrk_use, use, &cache->graph_uses, link) {
        if (atomic_load(&use->graph->is_gone)) {
            vrk_use_end(use);
        }
    }
    if (cache->fence_count > 0) {
        VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
            VRK_TRY(poll_stream(stream));
        }
    }
    return VRK_OK;
}

/* The caller holds a reference to the stream, and the right to use its handle. */
vrk_status vrk_fence_record(vrk_stream_state *stream)
{
    vrk_cache *cache = stream->cache;
    if (stream->fence_count >= FENCES_BEFORE_POLLING) {
        VRK_TRY(poll_stream(stream));
    }
    if (!vrk_slab_reserve(&cache->fence_records, 1)) {
        return vrk_fail_host_memory();
    }
    /* The time is taken first, so the event follows all work queued before any free up to it. */
    vrk_fence *fence = vrk_slab_take(&cache->fence_records);
    *fence = (vrk_fence){.stamp = ++cache->clock, .references = 1};
    bool was_wanted = stream->wants_fence;
    stream->wants_fence = false;
    stream->handle_users++;
    vrk_status status;
    VRK_UNLOCKED(cache, status =, record, stream->context, stream->handle, &fence->event);
    stream->handle_users--;
    if (status != VRK_OK) {
        vrk_slab_give(&cache->fence_records, fence);
        stream->wants_fence |= was_wanted;
        return status;
    }
    vrk_list_append(&stream->fences, &fence->link);
    stream->fence_count++;
    cache->fence_count++;
    if (cache->policy->polls_first) {
        vrk_streams_close_fast_path(cache);
    }
    return VRK_OK;
}
