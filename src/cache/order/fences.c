/* Recording and polling fences, and what follows from a proof. fences.md explains them. */
#include "cache/order/order.h"

/* Misses do the polling. A stream is also polled each time that it has this many more fences, which
 * keeps a program that never misses from piling events up. */
enum {
    BATCH = 64
};

static void cover(vrk_stream_state *stream)
{
    vrk_stream_state *whole = stream->whole;
    if (stream->unfenced_bytes > 0 && (whole->all_unfenced_bytes -= stream->unfenced_bytes) == 0) {
        whole->captures_missed = 0;
    }
    stream->unfenced_bytes = 0;
}

static void settle(vrk_stream_state *stream)
{
    uint64_t proven = vrk_stream_proven(stream);
    VRK_LIST_EACH (vrk_use, use, &stream->waiting, link) {
        if (use->until > proven) {
            return;
        }
        /* A free may be working through a live block's uses, and will end this one itself. */
        if (use->block->state == VRK_BLOCK_LIVE) {
            vrk_use_stop_waiting(use);
        } else {
            vrk_use_end(use);
        }
    }
    vrk_list_remove(&stream->waiter_link);
    cover(stream);
}

static void offer_first(vrk_stream_state *stream)
{
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        if (arena->reserved_bytes > 0) {
            vrk_list_remove(&arena->donor_link);
            vrk_list_insert_after(&stream->cache->donors, &arena->donor_link);
        }
    }
}

void vrk_stream_prove(vrk_stream_state *stream, uint64_t stamp)
{
    stream->proven = vrk_max(stream->proven, stamp);
    settle(stream);
    VRK_LIST_EACH (vrk_stream_state, waiter, &stream->waiters, waiter_link) {
        settle(waiter);
    }
    if (stream->twin) {
        VRK_ASSERT(vrk_is_capturing_state(stream->twin));
        stream->twin->proven = vrk_max(stream->twin->proven, stamp);
        settle(stream->twin);
    }
    if (stream->is_released) {
        offer_first(stream);
    }
}

void vrk_stream_want_fence(vrk_stream_state *stream)
{
    if (vrk_is_context_state(stream)) {
        return; /* its fence may spoil a capture, so progress.c chooses the time */
    }
    stream->wants_fence = true;
    vrk_stream_close_fast_path(stream);
    if (vrk_is_capturing_state(stream) && stream->twin) {
        stream = stream->twin;
        stream->wants_fence = true;
        vrk_stream_close_fast_path(stream);
    }
    if (stream->is_registered && vrk_list_is_empty(&stream->due_link)) {
        vrk_list_append(&stream->cache->due, &stream->due_link);
    }
}

void vrk_stream_note_covered(vrk_stream_state *stream)
{
    cover(stream);
    if (stream->twin) {
        cover(stream->twin);
    }
    VRK_LIST_EACH (vrk_stream_state, waiter, &stream->waiters, waiter_link) {
        cover(waiter);
    }
}

void vrk_fence_release(vrk_stream_state *stream, vrk_fence *fence)
{
    if (--fence->references == 0) {
        vrk_list_append(&stream->whole->spare_fences, &fence->link);
    }
}

static void retire(vrk_stream_state *stream, vrk_fence *fence)
{
    vrk_list_remove(&fence->link);
    stream->cache->fences_retired++;
    if (--stream->fence_count == 0) {
        vrk_list_remove(&stream->fenced_link);
        stream->cache->fenced_count--;
    }
    vrk_fence_release(stream, fence);
}

void vrk_stream_drop_fences(vrk_stream_state *stream)
{
    VRK_ASSERT(!stream->is_polled);
    VRK_LIST_EACH (vrk_fence, fence, &stream->fences, link) {
        retire(stream, fence);
    }
}

static void retire_proven(vrk_stream_state *stream)
{
    uint64_t proven = vrk_stream_proven(stream);
    VRK_LIST_EACH (vrk_fence, fence, &stream->fences, link) {
        if (fence->stamp > proven) {
            break;
        }
        retire(stream, fence);
    }
}

/* `*goes_on` tells whether later fences may have finished too. */
static vrk_status poll_batch(vrk_stream_state *stream, bool *goes_on)
{
    vrk_fence *fences[BATCH];
    vrk_driver_event *events[BATCH];
    size_t count = 0;
    vrk_list *link = stream->fences.next;
    do {
        fences[count] = VRK_CONTAINER(link, vrk_fence, link);
        events[count] = fences[count]->event;
        link = link->next;
    } while (++count < BATCH && link != &stream->fences);
    size_t finished;
    vrk_status status;
    VRK_UNLOCKED(stream->cache, status =, query, stream->context, events, count, &finished);
    if (finished > 0) {
        vrk_stream_prove(stream, fences[finished - 1]->stamp);
    }
    *goes_on = finished == BATCH;
    if (status != VRK_OK && !vrk_is_fatal(status)) {
        /* An event that cannot be read proves nothing. */
        retire(stream, fences[finished < count ? finished : count - 1]);
        vrk_stream_want_fence(stream);
        *goes_on = true;
        return VRK_OK;
    }
    return status;
}

static vrk_status poll_stream(vrk_stream_state *stream)
{
    if (stream->is_polled) {
        return VRK_OK;
    }
    stream->is_polled = true;
    stream->references++;
    stream->cache->calls_in_hand++;
    vrk_status status = VRK_OK;
    retire_proven(stream);
    for (bool goes_on = true; goes_on && status == VRK_OK && stream->fence_count > 0;) {
        status = poll_batch(stream, &goes_on);
        retire_proven(stream);
    }
    stream->cache->calls_in_hand--;
    stream->references--;
    stream->is_polled = false;
    return status;
}

static vrk_status fence_those_due(vrk_cache *cache, size_t budget)
{
    for (; budget > 0 && !vrk_list_is_empty(&cache->due); budget--) {
        vrk_stream_state *stream = VRK_LIST_FIRST(&cache->due, vrk_stream_state, due_link);
        vrk_list_remove(&stream->due_link);
        if (stream->wants_fence && vrk_stream_is_at_hand(stream)) {
            VRK_TRY(vrk_fence_try(stream));
        }
    }
    return VRK_OK;
}

vrk_status vrk_cache_poll(vrk_cache *cache, size_t budget)
{
    if (!vrk_list_is_empty(&cache->due) && cache->allocator->captures.suspensions == 0) {
        VRK_TRY(fence_those_due(cache, budget));
    }
    for (size_t left = vrk_min(cache->fenced_count, budget); left > 0 && cache->fenced_count > 0;
         left--) {
        VRK_TRY(poll_stream(
            VRK_CONTAINER(vrk_list_rotate(&cache->fenced), vrk_stream_state, fenced_link)));
    }
    VRK_LIST_ROTATE (vrk_use, use, &cache->graph_uses, link, budget) {
        if (vrk_graph_use_is_over(use)) {
            vrk_use_end(use);
        }
    }
    return VRK_OK;
}

static vrk_fence *take_fence(vrk_stream_state *whole)
{
    vrk_fence *fence = VRK_LIST_FIRST(&whole->spare_fences, vrk_fence, link);
    if (fence) {
        vrk_list_remove(&fence->link);
    } else if (vrk_slab_reserve(&whole->cache->fence_records, 1)) {
        fence = vrk_slab_take(&whole->cache->fence_records);
        fence->event = NULL;
    }
    return fence;
}

/* An event for a whole context spoils its captures, as synchronising does. */
static vrk_status record_on_context(const vrk_cache *cache, vrk_context *context,
                                    vrk_driver_event **event)
{
    if (!vrk_lockout_begin(cache->allocator, context->device)) {
        return VRK_ERROR_CAPTURE;
    }
    vrk_status status = cache->driver->ops.record_all(cache->driver, context, event);
    vrk_lockout_end(cache->allocator);
    return status;
}

/* Threads that record at once may come back in any order. */
static void add_fence(vrk_stream_state *stream, vrk_fence *fence)
{
    vrk_cache *cache = stream->cache;
    vrk_list *place = stream->fences.prev;
    while (place != &stream->fences &&
           VRK_CONTAINER(place, vrk_fence, link)->stamp > fence->stamp) {
        place = place->prev;
    }
    vrk_list_insert_after(place, &fence->link);
    if (stream->fence_count++ == 0) {
        vrk_list_insert_after(&cache->fenced, &stream->fenced_link);
        cache->fenced_count++;
    }
    if (cache->policy->polls_first) {
        vrk_cache_review(cache);
    }
}

vrk_status vrk_fence_record(vrk_stream_state *stream, bool verifies, vrk_fence **made)
{
    vrk_cache *cache = stream->cache;
    VRK_ASSERT(stream->references > 0 && !vrk_is_capturing_state(stream));
    if (vrk_is_context_state(stream) && !cache->settings.context_sync) {
        return VRK_ERROR_CAPTURE;
    }
    stream->handle_users++;
    vrk_status status = stream->fence_count % BATCH == BATCH - 1 ? poll_stream(stream) : VRK_OK;
    vrk_fence *fence = status == VRK_OK ? take_fence(stream->whole) : NULL;
    if (!fence) {
        stream->handle_users--;
        return status == VRK_OK ? vrk_fail_host_memory() : status;
    }
    /* The time is taken first, so the event follows all work queued before any free up to it. */
    fence->stamp = ++cache->clock;
    fence->references = 1;
    bool was_wanted = stream->wants_fence;
    stream->wants_fence = false;
    vrk_cache_unlock(cache);
    status = vrk_is_context_state(stream)
                 ? record_on_context(cache, stream->context, &fence->event)
                 : cache->driver->ops.record(cache->driver, stream->context, stream->handle,
                                             verifies ? stream->identity : VRK_NO_STREAM_KEY,
                                             &fence->event);
    vrk_cache_lock(cache);
    stream->handle_users--;
    if (status != VRK_OK) {
        vrk_fence_release(stream, fence);
        if (was_wanted) {
            stream->wants_fence = true;
            vrk_stream_close_fast_path(stream);
        }
        return status;
    }
    add_fence(stream, fence);
    if (stream->whole->all_unfenced_bytes > 0) {
        vrk_stream_note_covered(stream);
    }
    if (made) {
        *made = fence;
    }
    return VRK_OK;
}

vrk_status vrk_fence_try(vrk_stream_state *stream)
{
    stream->references++;
    vrk_status status = vrk_fence_record(stream, false, NULL);
    stream->references--;
    return vrk_is_fatal(status) ? status : VRK_OK;
}

void vrk_cache_drop_spare_events(vrk_cache *cache)
{
    VRK_LIST_WALK (vrk_stream_state, whole, &cache->contexts, context_link) {
        whole->references++;
        while (!vrk_list_is_empty(&whole->spare_fences)) {
            vrk_fence *fence = take_fence(whole);
            if (fence->event) {
                VRK_UNLOCKED(cache, , drop_event, whole->context, fence->event);
            }
            vrk_slab_give(&cache->fence_records, fence);
        }
        whole->references--;
    }
}
