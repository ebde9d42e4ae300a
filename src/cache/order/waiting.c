/* Waiting for queued work, no longer than it takes to learn something new. */
#include "cache/order/fences.h"

/* The driver tells of a graph's end a little after its last launch has finished, from a thread of
 * its own, and cannot be waited for. A request that would otherwise fail waits longer, though less
 * each time that this has been in vain. */
enum {
    GRAPH_PATIENCE_US = 500,
    LAST_GRAPH_PATIENCE_US = 160000,
    MOST_HALVINGS = 5
};

/* About a quarter of a second. Work that is still not finished then is waited for where it may be.
 */
enum {
    MOST_POLLS = 512
};

vrk_status vrk_synchronize(vrk_cache *cache, vrk_context *context)
{
    uint64_t stamp = ++cache->clock;
    VRK_TRY(vrk_await_context(cache, context));
    VRK_LIST_WALK (vrk_stream_state, whole, &cache->contexts, context_link) {
        if (whole->context == context) {
            vrk_context_prove(whole, stamp);
        }
    }
    return VRK_OK;
}

vrk_status vrk_synchronize_unless_lost(vrk_cache *cache, vrk_context *context)
{
    vrk_status status = context->is_lost ? VRK_OK : vrk_synchronize(cache, context);
    return status == VRK_ERROR_CONTEXT_LOST ? VRK_OK : status;
}

static vrk_status synchronize_if_allowed(vrk_cache *cache, vrk_context *context)
{
    vrk_status status = cache->settings.context_sync ? vrk_synchronize(cache, context) : VRK_OK;
    return status == VRK_ERROR_CAPTURE || status == VRK_ERROR_CONTEXT_LOST ? VRK_OK : status;
}

static vrk_status await_fence(vrk_stream_state *stream, vrk_fence *fence)
{
    vrk_status status;
    stream->references++;
    fence->references++;
    VRK_UNLOCKED(stream->cache, status =, await, stream->context, fence->event);
    if (status == VRK_OK) {
        vrk_stream_prove(stream, fence->stamp);
    } else {
        /* The next poll retires the first fence as proving nothing, or it would be waited for
         * again. A later one keeps its stamp, by which the list is ordered. */
        if (stream->fences.next == &fence->link) {
            fence->stamp = 0;
        }
        vrk_stream_want_fence(stream);
    }
    vrk_fence_release(stream->whole, fence);
    stream->references--;
    return vrk_is_fatal(status) ? status : VRK_OK;
}

vrk_status vrk_wait_for_stream(vrk_stream_state *stream)
{
    if (vrk_is_context_state(stream)) {
        return synchronize_if_allowed(stream->cache, stream->context);
    }
    vrk_fence *fence;
    vrk_status status = vrk_fence_record(stream->cache, stream, false, &fence);
    if (status != VRK_OK) {
        return vrk_is_fatal(status) ? status : VRK_OK;
    }
    return await_fence(stream, fence);
}

/* The stream whose fence would prove this one, if one can be had with no call that names it. */
static vrk_stream_state *fenceable(vrk_stream_state *stream)
{
    vrk_stream_state *plain = vrk_is_capturing_state(stream) ? stream->twin : stream;
    return plain && vrk_stream_is_at_hand(plain) ? plain : NULL;
}

vrk_status vrk_wait_for_proof(vrk_stream_state *stream, const vrk_stream_state *own_stream)
{
    uint64_t now = ++stream->cache->clock;
    vrk_stream_state *plain = stream == own_stream ? stream : fenceable(stream);
    vrk_status status = VRK_OK;
    stream->references++;
    if (plain) {
        plain->references++;
        status = vrk_wait_for_stream(plain);
        plain->references--;
    } else if (stream->is_released && stream->fence_count > 0) {
        status = await_fence(stream, VRK_CONTAINER(stream->fences.prev, vrk_fence, link));
    }
    if (status == VRK_OK && vrk_stream_proven(stream) < now) {
        status = synchronize_if_allowed(stream->cache, stream->context);
    }
    stream->references--;
    return status;
}

vrk_status vrk_wait_where_useful(vrk_cache *cache)
{
    uint64_t now = ++cache->clock;
    const vrk_stream_state *refused = NULL;
    VRK_LIST_WALK (vrk_stream_state, stream, &cache->streams, link) {
        if (vrk_stream_proven(stream) < now && (stream->whole != refused || fenceable(stream)) &&
            vrk_stream_has_unproven(stream)) {
            VRK_TRY(vrk_wait_for_proof(stream, NULL));
            refused = vrk_stream_proven(stream) < now ? stream->whole : refused;
        }
    }
    return vrk_cache_poll(cache, SIZE_MAX);
}

/* Contexts are taken in the order of their records, as the blocks may change meanwhile. */
static vrk_context *next_guest(const vrk_cache *cache, const vrk_context *host,
                               const vrk_context *after)
{
    vrk_context *next = NULL;
    for (const vrk_block *block = NULL; (block = vrk_cache_next_block(cache, block));) {
        bool is_hosts = vrk_block_is_taken(block) && block->heap->owner->stream->context == host;
        for (const vrk_use *use = is_hosts ? block->uses : NULL; use; use = use->next) {
            vrk_context *guest = use->stream  ? use->stream->context
                                 : use->graph ? use->graph->context
                                              : NULL;
            if (guest != host && (uintptr_t)guest > (uintptr_t)after &&
                (!next || (uintptr_t)guest < (uintptr_t)next)) {
                next = guest;
            }
        }
    }
    return next;
}

vrk_status vrk_wait_for_guests(vrk_cache *cache, const vrk_context *context)
{
    for (vrk_context *guest = NULL; (guest = next_guest(cache, context, guest));) {
        vrk_status status = vrk_synchronize_unless_lost(cache, guest);
        VRK_TRY(vrk_is_fatal(status) ? VRK_OK : status);
    }
    return VRK_OK;
}

/* Its fence only takes the place of a synchronisation, which would have blocked. */
static bool may_block_on(const vrk_stream_state *stream)
{
    return (stream->is_registered || (stream->thread && stream->is_released)) &&
           vrk_list_is_empty(&stream->waiting);
}

/* The streams with a fence to wait for. A context's fence is no sooner than its synchronisation. */
static size_t find_fenced(const vrk_waiter *waiter, vrk_stream_state **last)
{
    size_t count = 0;
    VRK_LIST_WALK (vrk_stream_state, stream, &waiter->cache->fenced, fenced_link) {
        if (!vrk_is_context_state(stream) && !(waiter->has_polled_long && may_block_on(stream)) &&
            VRK_LIST_FIRST(&stream->fences, vrk_fence, link)->stamp <= waiter->horizon) {
            *last = stream;
            count++;
        }
    }
    return count;
}

/* After each wait the caller looks through the whole cache, so each is for a little more than the
 * last. The driver cannot wait for the first of several events, so that takes polling. */
static vrk_status await_fences(vrk_waiter *waiter)
{
    vrk_cache *cache = waiter->cache;
    size_t start = cache->fences_retired;
    size_t count = 1 + waiter->fences_awaited / 8;
    vrk_stream_state *stream;
    size_t streams;
    for (unsigned round = 0;
         cache->fences_retired - start < count && (streams = find_fenced(waiter, &stream)) > 0;
         round++) {
        waiter->has_polled_long |= round == MOST_POLLS;
        if (streams == 1 && !stream->is_polled) {
            VRK_TRY(await_fence(stream, VRK_LIST_FIRST(&stream->fences, vrk_fence, link)));
        } else {
            vrk_cache_pause(cache, round);
        }
        VRK_TRY(vrk_cache_poll(cache, SIZE_MAX));
    }
    waiter->fences_awaited += count;
    return VRK_OK;
}

/* A context with a graph that keeps free memory. They are taken in the order of their records. */
static vrk_context *next_with_graph(const vrk_cache *cache, const vrk_context *after)
{
    uintptr_t next = UINTPTR_MAX;
    VRK_LIST_EACH (vrk_use, use, &cache->graph_uses, link) {
        uintptr_t place = (uintptr_t)use->graph->context;
        next = !use->graph->is_gone && place > (uintptr_t)after ? vrk_min(next, place) : next;
    }
    VRK_EACH_HEAP (heap, cache) {
        uintptr_t place = (uintptr_t)heap->owner->stream->context;
        if (place > (uintptr_t)after && place < next && heap->owner->graph_holds &&
            vrk_arena_is_held(heap->owner) && vrk_next_releasable(heap, NULL)) {
            next = place;
        }
    }
    return next == UINTPTR_MAX ? NULL : (vrk_context *)next;
}

/* A graph that was destroyed in flight lives on until its launch has finished. */
static vrk_status await_destroyed_graphs(const vrk_waiter *waiter)
{
    vrk_cache *cache = waiter->cache;
    for (vrk_context *context = NULL; (context = next_with_graph(cache, context));) {
        VRK_TRY(synchronize_if_allowed(cache, context));
    }
    vrk_patience patience = {.microseconds = waiter->caller
                                                 ? LAST_GRAPH_PATIENCE_US >> cache->vain_waits
                                                 : GRAPH_PATIENCE_US};
    for (bool has_time = true; has_time && next_with_graph(cache, NULL);) {
        vrk_cache_unlock(cache);
        has_time = vrk_patience_pause(&patience);
        vrk_cache_lock(cache);
    }
    if (waiter->caller && patience.round > 0) {
        cache->vain_waits = next_with_graph(cache, NULL)
                                ? (unsigned)vrk_min(cache->vain_waits + 1, MOST_HALVINGS)
                                : 0;
    }
    VRK_TRY(vrk_cache_poll(cache, SIZE_MAX));
    return vrk_wait_where_useful(cache);
}

static bool await_captures(const vrk_waiter *waiter)
{
    vrk_cache *cache = waiter->cache;
    if (!waiter->caller ||
        vrk_cache_reserved(cache) == vrk_gauge_now(&cache->counters->all.allocated_bytes)) {
        return false;
    }
    vrk_cache_unlock(cache);
    bool have_ended = vrk_captures_await_end(&cache->allocator->captures, waiter->caller);
    vrk_cache_lock(cache);
    return have_ended;
}

static bool has_pending_blocks(const vrk_stream_state *stream)
{
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        if (arena->pending_bytes > 0) {
            return true;
        }
    }
    return false;
}

static vrk_status begin_waiting(vrk_waiter *waiter)
{
    waiter->has_begun = true;
    VRK_LIST_WALK (vrk_stream_state, stream, &waiter->cache->streams, link) {
        bool can_fence = stream == waiter->own_stream
                             ? stream->kind == VRK_PLAIN_STATE
                             : !waiter->syncs_first && vrk_stream_is_at_hand(stream);
        if (can_fence && (has_pending_blocks(stream) || vrk_stream_has_unproven(stream))) {
            VRK_TRY(vrk_fence_try(stream));
        }
    }
    waiter->horizon = waiter->cache->clock;
    return VRK_OK;
}

vrk_status vrk_wait_for_memory(vrk_waiter *waiter, bool *has_news)
{
    if (!waiter->has_begun) {
        VRK_TRY(begin_waiting(waiter));
    }
    *has_news = true;
    vrk_stream_state *stream;
    bool has_fences = find_fenced(waiter, &stream) > 0;
    if (!waiter->has_synced && (waiter->syncs_first || !has_fences)) {
        waiter->has_synced = true;
        return vrk_wait_where_useful(waiter->cache);
    }
    if (has_fences) {
        return await_fences(waiter);
    }
    if (!waiter->has_waited_for_graphs) {
        waiter->has_waited_for_graphs = true;
        return await_destroyed_graphs(waiter);
    }
    *has_news = !waiter->has_waited_for_captures && await_captures(waiter);
    waiter->has_waited_for_captures = true;
    return *has_news ? vrk_wait_where_useful(waiter->cache) : VRK_OK;
}
