/* Some memory waits for a stream that no call will name again, or for streams that we never see.
 * Only a fence on the whole context can prove it idle. That spoils a capture which we have not been
 * told of, so it is recorded only once such memory has begun to pile up. */
#include "cache/order/fences.h"

/* No cache is thought to swell by less than this. */
#define SLACK (64 * VRK_MIB)

static size_t peak_of(const vrk_cache *cache, size_t coming)
{
    const vrk_gauge *allocated = &cache->counters->all.allocated_bytes;
    return vrk_max((size_t)allocated->peak, vrk_gauge_now(allocated) + coming);
}

bool vrk_cache_would_swell(const vrk_cache *cache, size_t bytes)
{
    return vrk_cache_reserved(cache) + bytes >
           2 * peak_of(cache, bytes) + vrk_counters_pending_bytes(cache->counters) + SLACK;
}

static bool has_piled_up(const vrk_stream_state *whole)
{
    return whole->all_unfenced_bytes > vrk_max(peak_of(whole->cache, 0), SLACK);
}

/* Graphs take memory during captures, when it is too late to ask for a fence. So they get one
 * sooner, once captures have had to do without what waits. Each such capture took a segment. */
static bool strands_graphs(const vrk_stream_state *whole)
{
    return whole->captures_missed > 0 &&
           whole->all_unfenced_bytes + whole->captures_missed * VRK_SEGMENT_UNIT >= SLACK / 2;
}

/* An event for a whole context spoils its captures, as synchronising does. */
static vrk_status record_on_context(vrk_stream_state *whole)
{
    vrk_cache *cache = whole->cache;
    vrk_fence *fence;
    VRK_TRY(cache->settings.context_sync ? vrk_fence_begin(cache, whole, &fence)
                                         : VRK_ERROR_CAPTURE);
    vrk_status status = VRK_ERROR_CAPTURE;
    vrk_cache_unlock(cache);
    if (vrk_lockout_begin(cache->allocator, whole->context->device)) {
        status = cache->driver->ops.record_all(cache->driver, whole->context, &fence->event);
        vrk_lockout_end(cache->allocator);
    }
    vrk_cache_lock(cache);
    return vrk_fence_finish(cache, whole, fence, status);
}

/* A driver before 12.5 has no such fence, and then waiting is better than swelling without end. */
static vrk_status fence_context(vrk_stream_state *whole, bool may_wait)
{
    whole->references++;
    vrk_status status = record_on_context(whole);
    if (status == VRK_ERROR_NOT_SUPPORTED && may_wait) {
        status = vrk_synchronize(whole->cache, whole->context);
    }
    whole->references--;
    return vrk_is_fatal(status) ? status : VRK_OK;
}

vrk_status vrk_seek_proof_after_free(vrk_stream_state *stream)
{
    return has_piled_up(stream->whole) ||
                   (vrk_is_capturing_state(stream) && strands_graphs(stream->whole))
               ? fence_context(stream->whole, true)
               : VRK_OK;
}

vrk_status vrk_seek_proof_before_growth(vrk_cache *cache, const vrk_stream_state *unproven,
                                        bool may_wait)
{
    VRK_LIST_WALK (vrk_stream_state, whole, &cache->contexts, context_link) {
        if ((whole == unproven && whole->fence_count == 0) || has_piled_up(whole)) {
            /* Streams that only seem to have gone are not worth a wait, which might never end. */
            VRK_TRY(fence_context(whole, may_wait && has_piled_up(whole)));
        }
    }
    return VRK_OK;
}

vrk_status vrk_seek_all_proofs(vrk_stream_state *own)
{
    vrk_cache *cache = own->cache;
    VRK_LIST_WALK (vrk_stream_state, stream, &cache->streams, link) {
        if (stream->fence_count > 0 || stream->whole->fence_count > 0 ||
            !vrk_stream_has_unproven(stream)) {
            continue;
        }
        stream->references++;
        vrk_stream_want_fence(stream);
        vrk_status status =
            (stream == own && own->kind == VRK_PLAIN_STATE) || vrk_stream_is_at_hand(stream)
                ? vrk_fence_try(stream)
                : fence_context(stream->whole, false);
        stream->references--;
        VRK_TRY(status);
    }
    return VRK_OK;
}
