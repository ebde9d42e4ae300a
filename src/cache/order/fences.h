/* Getting a proof, by recording a fence or by synchronising. This is inline, since some blocks need
 * one at every free. */
#ifndef VRK_CACHE_ORDER_FENCES_H
#define VRK_CACHE_ORDER_FENCES_H

#include "cache/order/order.h"

/* Misses do the polling. A stream is also polled each time that it has this many more fences, which
 * keeps a program that never misses from piling events up. */
enum {
    VRK_FENCE_BATCH = 64
};

VRK_INLINE vrk_fence *vrk_fence_at(vrk_list *link)
{
    return VRK_CONTAINER(link, vrk_fence, link);
}

/* NULL for want of host memory. */
VRK_INLINE vrk_fence *vrk_fence_take(vrk_stream_state *whole)
{
    vrk_fence *fence = whole->spare_fences;
    if (VRK_LIKELY(fence)) {
        whole->spare_fences = fence->next_spare;
    } else if (vrk_slab_reserve(&whole->cache->fence_records, 1)) {
        fence = vrk_slab_take(&whole->cache->fence_records);
        fence->event = NULL;
    }
    return fence;
}

/* The time is taken before the event is recorded, so that follows all work queued before any free
 * up to it. Unlocks. */
VRK_INLINE vrk_status vrk_fence_begin(vrk_cache *cache, vrk_stream_state *stream, vrk_fence **fence)
{
    VRK_ASSERT(stream->references > 0 && !vrk_is_capturing_state(stream));
    if (VRK_UNLIKELY(stream->fence_count % VRK_FENCE_BATCH == VRK_FENCE_BATCH - 1)) {
        VRK_TRY(vrk_stream_poll(stream));
    }
    if (VRK_UNLIKELY(!(*fence = vrk_fence_take(stream->whole)))) {
        return vrk_fail_host_memory();
    }
    (*fence)->stamp = ++cache->clock;
    (*fence)->references = 1;
    return VRK_OK;
}

/* `status` is that of recording its event. Threads that record at once may come here in any order.
 */
VRK_INLINE vrk_status vrk_fence_finish(vrk_cache *cache, vrk_stream_state *stream, vrk_fence *fence,
                                       vrk_status status)
{
    if (VRK_UNLIKELY(status != VRK_OK)) {
        vrk_fence_release(stream->whole, fence);
        return status;
    }
    vrk_list *place = stream->fences.prev;
    while (place != &stream->fences && VRK_UNLIKELY(vrk_fence_at(place)->stamp > fence->stamp)) {
        place = place->prev;
    }
    vrk_list_insert_after(place, &fence->link);
    if (stream->fence_count++ == 0) {
        vrk_list_insert_after(&cache->fenced, &stream->fenced_link);
        cache->fenced_count++;
    }
    if (VRK_UNLIKELY(cache->policy->polls_first)) {
        vrk_cache_review(cache);
    }
    if (stream->whole->all_unfenced_bytes > 0) {
        vrk_stream_note_covered(stream);
    }
    return VRK_OK;
}

/* For a plain state. The caller holds a reference, and the right to use the handle. With
 * `verifies`, it fails if the handle has become another stream's. `made` may be NULL. Unlocks. */
VRK_INLINE vrk_status vrk_fence_record(vrk_cache *cache, vrk_stream_state *stream, bool verifies,
                                       vrk_fence **made)
{
    vrk_fence *fence = NULL;
    VRK_ASSERT(stream->kind == VRK_PLAIN_STATE);
    stream->handle_users++;
    vrk_status status = vrk_fence_begin(cache, stream, &fence);
    if (made) {
        *made = fence;
    }
    if (VRK_UNLIKELY(status != VRK_OK)) {
        stream->handle_users--;
        return status;
    }
    bool was_wanted = stream->wants_fence;
    stream->wants_fence = false;
    VRK_UNLOCKED(cache, status =, record, stream->context, stream->handle,
                 verifies ? stream->identity : VRK_NO_STREAM_KEY, &fence->event);
    stream->handle_users--;
    if (VRK_UNLIKELY(status != VRK_OK) && was_wanted) {
        stream->wants_fence = true;
        vrk_stream_close_fast_path(stream);
    }
    return vrk_fence_finish(cache, stream, fence, status);
}

/* The two halves of vrk_synchronize(). The stamp is taken before the first, which unlocks. */
VRK_INLINE vrk_status vrk_await_context(vrk_cache *cache, vrk_context *context)
{
    vrk_status status;
    vrk_cache_unlock(cache);
    if (VRK_LIKELY(vrk_lockout_begin(cache->allocator, context->device))) {
        status = cache->driver->ops.synchronize(cache->driver, context);
        vrk_lockout_end(cache->allocator);
    } else {
        status = vrk_fail(
            VRK_ERROR_CAPTURE,
            "device %d cannot be synchronised during a graph capture, or after vrk_suspend_sync",
            context->device);
    }
    vrk_cache_lock(cache);
    return status;
}

VRK_INLINE void vrk_context_prove(vrk_stream_state *whole, uint64_t stamp)
{
    whole->proven = vrk_max(whole->proven, stamp);
    if (VRK_UNLIKELY(!vrk_list_is_empty(&whole->waiters))) {
        vrk_stream_prove(whole, stamp);
    }
}

#endif
