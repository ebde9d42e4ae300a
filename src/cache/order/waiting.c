/* Waiting for queued work, no longer than it takes to learn something new. */
#include "cache/order/order.h"

/* The driver tells of a graph's end a little later, from its own thread, and cannot be waited
 * for. This many pauses come to about 5 ms. */
enum {
    PAUSES_FOR_GRAPHS = 32
};

vrk_status vrk_synchronize(vrk_cache *cache, vrk_context *context)
{
    uint64_t stamp = ++cache->clock;
    vrk_status status;
    vrk_cache_unlock(cache);
    if (vrk_lockout_begin(cache->allocator, context->device)) {
        status = cache->driver->ops.synchronize(cache->driver, context);
        vrk_lockout_end(cache->allocator);
    } else {
        status = vrk_fail(VRK_ERROR_CAPTURE,
                          "device %d cannot be synchronised during a graph capture, or after "
                          "vrk_suspend_sync",
                          context->device);
    }
    vrk_cache_lock(cache);
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        if (status == VRK_OK && stream->context == context) {
            vrk_stream_prove(stream, stamp);
        }
    }
    return status;
}

/* Contexts are taken in the order of their records, as the list of streams may change meanwhile. */
static vrk_context *next_to_synchronize(const vrk_cache *cache, const vrk_context *after)
{
    vrk_context *next = NULL;
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        uintptr_t place = (uintptr_t)stream->context;
        if (place > (uintptr_t)after && (!next || place < (uintptr_t)next) &&
            vrk_stream_has_unproven(stream)) {
            next = stream->context;
        }
    }
    return next;
}

vrk_status vrk_synchronize_where_useful(vrk_cache *cache)
{
    vrk_context *context = NULL;
    while (cache->settings.context_sync && (context = next_to_synchronize(cache, context))) {
        vrk_status status = vrk_synchronize(cache, context);
        if (status != VRK_ERROR_CAPTURE && status != VRK_ERROR_CONTEXT_LOST) {
            VRK_TRY(status);
        }
    }
    return vrk_cache_poll(cache);
}

static vrk_status await_fence(vrk_stream_state *stream, vrk_fence *fence)
{
    vrk_status status;
    stream->references++;
    fence->references++;
    VRK_UNLOCKED(stream->cache, status =, await, stream->context, fence->event);
    if (status == VRK_OK) {
        vrk_stream_prove(stream, fence->stamp);
    }
    vrk_fence_retire(stream, fence);
    vrk_fence_release(stream, fence);
    stream->references--;
    return vrk_is_fatal(status) ? status : VRK_OK;
}

vrk_status vrk_wait_for_stream(vrk_stream_state *stream)
{
    vrk_status status = vrk_fence_record(stream);
    if (status != VRK_OK) {
        return vrk_is_fatal(status) ? status : VRK_OK;
    }
    return await_fence(stream, VRK_CONTAINER(stream->fences.prev, vrk_fence, link));
}

typedef struct fence_count {
    size_t streams;
    size_t fences;
    vrk_stream_state *last_stream;
} fence_count;

static fence_count count_fences(const vrk_waiter *waiter)
{
    fence_count seen = {0};
    VRK_LIST_EACH (vrk_stream_state, stream, &waiter->cache->streams, link) {
        size_t before = seen.fences;
        VRK_LIST_EACH (vrk_fence, fence, &stream->fences, link) {
            seen.fences += fence->stamp <= waiter->horizon;
        }
        if (seen.fences > before) {
            seen.streams++;
            seen.last_stream = stream;
        }
    }
    return seen;
}

/* The driver has no call that waits for the first of several events, so that takes polling. */
static vrk_status await_any_fence(const vrk_waiter *waiter, fence_count before)
{
    vrk_cache *cache = waiter->cache;
    if (before.streams == 1) {
        vrk_stream_state *stream = before.last_stream;
        return await_fence(stream, VRK_CONTAINER(stream->fences.next, vrk_fence, link));
    }
    for (unsigned round = 0;; round++) {
        VRK_TRY(vrk_cache_poll(cache));
        if (count_fences(waiter).fences < before.fences) {
            return VRK_OK;
        }
        vrk_cache_pause(cache, round);
    }
}

static size_t count_graph_holds(const vrk_cache *cache)
{
    size_t holds = 0;
    VRK_LIST_EACH (vrk_use, use, &cache->graph_uses, link) {
        holds += !atomic_load(&use->graph->is_gone);
    }
    VRK_EACH_HEAP (heap, cache) {
        holds += vrk_arena_is_held(heap->owner) && vrk_next_releasable(heap, NULL);
    }
    return holds;
}

static void await_destroyed_graphs(vrk_cache *cache)
{
    vrk_cache_unlock(cache);
    bool graph_lives = vrk_captures_prune(&cache->allocator->captures);
    vrk_cache_lock(cache);
    for (unsigned round = 0; graph_lives && round < PAUSES_FOR_GRAPHS && count_graph_holds(cache);
         round++) {
        vrk_cache_pause(cache, round);
    }
}

static bool has_pending_blocks(const vrk_stream_state *stream)
{
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        if (arena->pending_blocks > 0) {
            return true;
        }
    }
    return false;
}

static vrk_status begin_waiting(vrk_waiter *waiter)
{
    vrk_stream_state *own = waiter->own_stream;
    vrk_status status = VRK_OK;
    if (own && (has_pending_blocks(own) || vrk_stream_has_unproven(own))) {
        status = vrk_fence_record(own);
    }
    waiter->has_begun = true;
    waiter->horizon = waiter->cache->clock;
    return vrk_is_fatal(status) ? status : VRK_OK;
}

vrk_status vrk_wait_for_memory(vrk_waiter *waiter, bool *has_news)
{
    vrk_cache *cache = waiter->cache;
    if (!waiter->has_begun) {
        VRK_TRY(begin_waiting(waiter));
    }
    *has_news = true;
    fence_count ahead = count_fences(waiter);
    if (!waiter->has_synced && (waiter->syncs_first || ahead.fences == 0)) {
        waiter->has_synced = true;
        return vrk_synchronize_where_useful(cache);
    }
    if (ahead.fences > 0) {
        return await_any_fence(waiter, ahead);
    }
    if (!waiter->has_waited_for_graphs) {
        waiter->has_waited_for_graphs = true;
        await_destroyed_graphs(cache);
        VRK_TRY(vrk_cache_poll(cache));
        return vrk_synchronize_where_useful(cache);
    }
    *has_news = false;
    return VRK_OK;
}
