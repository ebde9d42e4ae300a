/* Polling fences, and what follows from a proof. fences.md explains them. */
#include "cache/order/fences.h"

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
    if (vrk_end_proven_uses(stream)) {
        vrk_list_remove(&stream->waiter_link);
        cover(stream);
    }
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

static void count_retired(vrk_stream_state *stream, size_t count)
{
    stream->cache->fences_retired += count;
    if (count > 0 && (stream->fence_count -= count) == 0) {
        vrk_list_remove(&stream->fenced_link);
        stream->cache->fenced_count--;
    }
}

static void retire_up_to(vrk_stream_state *stream, uint64_t stamp)
{
    vrk_stream_state *whole = stream->whole;
    size_t count = 0;
    vrk_list *link = stream->fences.next;
    for (; link != &stream->fences && vrk_fence_at(link)->stamp <= stamp; count++) {
        vrk_fence *fence = vrk_fence_at(link);
        link = link->next;
        vrk_fence_release(whole, fence);
    }
    vrk_list_cut_before(&stream->fences, link);
    count_retired(stream, count);
}

void vrk_stream_drop_fences(vrk_stream_state *stream)
{
    VRK_ASSERT(!stream->is_polled);
    retire_up_to(stream, VRK_END_OF_TIME);
}

/* `*goes_on` tells whether later fences may have finished too. It is false after a failure. */
static vrk_status poll_batch(vrk_stream_state *stream, bool *goes_on)
{
    vrk_fence *fences[VRK_FENCE_BATCH];
    vrk_driver_event *events[VRK_FENCE_BATCH];
    size_t count = vrk_min(stream->fence_count, VRK_FENCE_BATCH);
    vrk_list *link = stream->fences.next;
    for (size_t i = 0; i < count; i++, link = link->next) {
        fences[i] = vrk_fence_at(link);
        events[i] = fences[i]->event;
    }
    size_t finished;
    vrk_status status;
    VRK_UNLOCKED(stream->cache, status =, query, stream->context, events, count, &finished);
    VRK_ASSERT(status == VRK_OK || finished < count);
    if (finished > 0) {
        vrk_stream_prove(stream, fences[finished - 1]->stamp);
    }
    *goes_on = finished == VRK_FENCE_BATCH;
    if (status != VRK_OK && !vrk_is_fatal(status)) {
        /* An event that cannot be read proves nothing. */
        vrk_fence *unread = fences[finished];
        vrk_list_remove(&unread->link);
        vrk_fence_release(stream->whole, unread);
        count_retired(stream, 1);
        vrk_stream_want_fence(stream);
        *goes_on = true;
        return VRK_OK;
    }
    return status;
}

vrk_status vrk_stream_poll(vrk_stream_state *stream)
{
    if (stream->is_polled) {
        return VRK_OK;
    }
    stream->is_polled = true;
    stream->references++;
    stream->cache->calls_in_hand++;
    vrk_status status = VRK_OK;
    retire_up_to(stream, vrk_stream_proven(stream));
    for (bool goes_on = true; goes_on && stream->fence_count > 0;) {
        status = poll_batch(stream, &goes_on);
        retire_up_to(stream, vrk_stream_proven(stream));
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
        VRK_TRY(vrk_stream_poll(
            VRK_CONTAINER(vrk_list_rotate(&cache->fenced), vrk_stream_state, fenced_link)));
    }
    VRK_LIST_ROTATE (vrk_use, use, &cache->graph_uses, link, budget) {
        if (vrk_graph_use_is_over(use)) {
            vrk_use_end(use);
        }
    }
    return VRK_OK;
}

vrk_status vrk_fence_try(vrk_stream_state *stream)
{
    stream->references++;
    vrk_status status = vrk_fence_record(stream->cache, stream, false, NULL);
    stream->references--;
    return vrk_is_fatal(status) ? status : VRK_OK;
}

void vrk_cache_drop_spare_events(vrk_cache *cache)
{
    VRK_LIST_WALK (vrk_stream_state, whole, &cache->contexts, context_link) {
        whole->references++;
        while (whole->spare_fences) {
            vrk_fence *fence = vrk_fence_take(whole);
            if (fence->event) {
                VRK_UNLOCKED(cache, , drop_event, whole->context, fence->event);
            }
            vrk_slab_give(&cache->fence_records, fence);
        }
        whole->references--;
    }
}
