/* The slow path to free: finding out who may still use the block, and fencing them. */
#include "cache/supply/supply.h"

typedef struct freeing {
    vrk_cache *cache;
    vrk_caller *caller;
    vrk_free_request request;
    vrk_block *block;
    vrk_stream_state *own;
    vrk_stream_state *named; /* the stream that this call supplied, if any */
    bool may_call_driver;
    bool has_synchronized;
} freeing;

/* Whether the capture last seen on the stream is still open. It unlocks. */
static vrk_capture_phase capture_phase(const freeing *f, vrk_stream_state *stream)
{
    if (!stream->capture) {
        return VRK_CAPTURE_ENDED;
    }
    if (!f->may_call_driver) {
        return VRK_CAPTURE_IN_DOUBT;
    }
    vrk_capture *capture = vrk_capture_retain(stream->capture);
    vrk_cache_unlock(f->cache);
    vrk_capture_phase phase = vrk_captures_phase(&f->cache->allocator->captures, capture);
    vrk_cache_lock(f->cache);
    if (stream->capture != capture) {
        phase = stream->capture ? VRK_CAPTURE_IN_DOUBT : VRK_CAPTURE_ENDED;
    } else if (phase == VRK_CAPTURE_ENDED && !vrk_is_capturing_state(stream)) {
        vrk_stream_set_capture(stream, NULL);
    }
    vrk_capture_release(capture);
    return phase;
}

/* A block that is born and freed in one capture has never been touched outside its graph. */
static void drop_capturing_uses(vrk_block *block)
{
    for (vrk_use *use = block->uses, *next; use; use = next) {
        next = use->next;
        if (use->stream && vrk_is_capturing_state(use->stream)) {
            vrk_use_end(use);
        }
    }
}

/* Adds the uses of the block's own stream, where its order alone does not protect the block. */
static vrk_status add_own_stream(const freeing *f)
{
    vrk_stream_state *own = f->own;
    const vrk_arena *arena = f->block->heap->owner;
    bool is_host_visible = vrk_cache_is_host_visible(f->cache);
    vrk_capture_phase phase = capture_phase(f, own);
    bool is_in_own_capture = phase == VRK_CAPTURE_OPEN && vrk_arena_is_held_by(arena, own->capture);
    if (phase != VRK_CAPTURE_ENDED && (!is_in_own_capture || is_host_visible) &&
        !vrk_use_add(f->block, NULL, own->capture)) {
        return vrk_fail_host_memory();
    }
    if (is_in_own_capture && arena->own_graph) {
        drop_capturing_uses(f->block);
        return VRK_OK;
    }
    /* Outside its capture, a graph's block is used by launches on streams that we never see,
     * unless this call names one. */
    bool is_unordered = vrk_is_capturing_state(own)
                            ? !is_in_own_capture && (!f->named || vrk_is_capturing_state(f->named))
                            : is_host_visible;
    if ((is_unordered || (is_in_own_capture && is_host_visible)) && !f->has_synchronized &&
        !vrk_use_add(f->block, own, NULL)) {
        return vrk_fail_host_memory();
    }
    return VRK_OK;
}

static bool can_use_handle(const freeing *f, const vrk_use *use)
{
    const vrk_stream_state *stream = use->stream;
    /* After a fault vrk_release_stream() fails, yet the program goes on to destroy the stream. */
    return f->may_call_driver && use->is_recorded && !stream->is_released &&
           !f->cache->driver->fault_code &&
           (!stream->thread || stream->thread == f->caller->thread);
}

/* A recorded stream that takes no event may be capturing. If so, this makes us see that. */
static vrk_status look_for_capture(const freeing *f, vrk_stream_state *stream)
{
    vrk_stream_state *seen;
    stream->handle_users++;
    vrk_cache_unlock(f->cache);
    vrk_status status =
        vrk_stream_visit(f->cache, f->caller, stream->handle, stream->context->device, &seen);
    if (status == VRK_OK) {
        seen->references--;
    } else {
        vrk_cache_lock(f->cache);
    }
    stream->handle_users--;
    /* A capture that has failed, or a driver that is finished, will run no graph. */
    return status == VRK_ERROR_CAPTURE || vrk_is_fatal(status) ? VRK_OK : status;
}

/* Covers the work queued so far on the use's stream: with a fence now, or else at the next call
 * that names that stream. */
static vrk_status fence_use(const freeing *f, vrk_use *use)
{
    vrk_stream_state *stream = use->stream;
    if (can_use_handle(f, use)) {
        vrk_status status = vrk_fence_record(stream);
        if (status == VRK_OK) {
            return VRK_OK;
        }
        /* Another thread's capture could end while we are half way into it, and so be spoilt. */
        if (status != VRK_ERROR_CONTEXT_LOST && can_use_handle(f, use) &&
            stream->named_by == f->caller->thread) {
            VRK_TRY(look_for_capture(f, stream));
        }
    }
    vrk_stream_want_fence(stream);
    if (capture_phase(f, stream) != VRK_CAPTURE_ENDED &&
        !vrk_use_add(f->block, NULL, stream->capture)) {
        return vrk_fail_host_memory();
    }
    return VRK_OK;
}

/* As cudaFree waits for its own context, this waits for every context that uses the block. */
static vrk_status synchronize_users(freeing *f)
{
    VRK_TRY(vrk_synchronize(f->cache, f->own->context));
    for (const vrk_use *use = f->block->uses; use; use = use->next) {
        if (use->stream && use->stream->context != f->own->context &&
            !atomic_load(&use->stream->context->is_lost)) {
            VRK_TRY(vrk_synchronize(f->cache, use->stream->context));
        }
    }
    f->has_synchronized = true;
    return VRK_OK;
}

/* Everything that can fail. Until it is over the block is still the program's. */
static vrk_status prepare(freeing *f, uint64_t *now)
{
    if (f->named) {
        VRK_TRY(vrk_use_record(f->block, f->named));
    }
    *now = ++f->cache->clock;
    if (f->request.kind == VRK_FREE_SYNC ||
        (!f->block->heap->owner->style->is_cached && f->may_call_driver &&
         f->cache->settings.context_sync)) {
        vrk_status status = synchronize_users(f);
        bool is_moot = status == VRK_ERROR_SHUTTING_DOWN || status == VRK_ERROR_CONTEXT_LOST;
        if (f->request.kind == VRK_FREE_SYNC && status != VRK_OK && !is_moot) {
            return status;
        }
    }
    VRK_TRY(add_own_stream(f));
    for (vrk_use *use = f->block->uses; use && !f->has_synchronized; use = use->next) {
        if (use->stream && !use->is_marked) {
            VRK_TRY(fence_use(f, use));
        }
    }
    return f->request.quarantines ? vrk_quarantine_admit(f->block) : VRK_OK;
}

static vrk_status free_block(freeing *f)
{
    vrk_block *block = f->block;
    const vrk_arena *arena = block->heap->owner;
    bool is_uncached = !arena->style->is_cached;
    uint64_t now;
    f->own = arena->stream;
    f->own->references++;
    f->cache->blocks_in_hand++;
    block->flags |= VRK_BLOCK_BEING_FREED;
    vrk_status status = prepare(f, &now);
    block->flags &= (uint8_t)~VRK_BLOCK_BEING_FREED;
    if (status == VRK_OK) {
        vrk_block_retire(block, now);
        if (is_uncached && !f->has_synchronized) {
            vrk_stream_want_fence(f->own); /* so that a later free can return this block */
        }
    }
    f->cache->blocks_in_hand--;
    f->own->references--;
    if (status == VRK_OK && is_uncached && f->may_call_driver) {
        vrk_cache_begin_growth(f->cache);
        vrk_reclaim(f->cache, (vrk_reclaim_rule){0});
        vrk_cache_end_growth(f->cache);
    }
    return status;
}

vrk_status vrk_deallocate(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                          vrk_free_request request)
{
    freeing f = {.caller = caller,
                 .block = vrk_lock_block(allocator, caller, pointer),
                 .request = request,
                 .may_call_driver = request.kind != VRK_FREE_DEFERRED};
    if (!f.block) {
        return vrk_fail_for_pointer(allocator, pointer);
    }
    f.cache = vrk_cache_of(f.block);
    vrk_caller_remember(caller, f.cache);
    if (request.kind == VRK_FREE_ON_STREAM) {
        vrk_cache_unlock(f.cache);
        vrk_status entry =
            vrk_stream_visit(f.cache, caller, request.stream, VRK_DEVICE_OF_STREAM, &f.named);
        if (entry != VRK_OK) {
            /* While the driver shuts down there is no work left to be ordered after. */
            request.kind = VRK_FREE_DEFERRED;
            return entry == VRK_ERROR_SHUTTING_DOWN
                       ? vrk_deallocate(allocator, caller, pointer, request)
                       : entry;
        }
        f.block = vrk_find_live(f.cache, pointer);
    }
    vrk_status status = f.block ? free_block(&f) : VRK_OK;
    if (f.named) {
        f.named->references--;
    }
    vrk_cache_unlock(f.cache);
    return f.block ? status : vrk_fail_for_pointer(allocator, pointer);
}
