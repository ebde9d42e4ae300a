/* The one rule for every kind of free. A block waits for everyone who may have work on it, and who
 * will not run before its next user anyway:
 *
 *   1. each stream that the program declared, or named in the free;
 *   2. its own stream, unless that stream's order protects the next user;
 *   3. the freeing thread's per-thread stream, if it came from another thread's;
 *   4. each graph that is being captured, and may have been given it.
 *
 * The kinds of free differ only in what they can find out. What cannot be ruled out is waited for.
 */
#include "cache/order/fences.h"

#define MOST_FORGIVEN (64 * VRK_MIB)

/* It outdates a mark on the stream. NULL for want of host memory. */
static vrk_use *use_until_free(vrk_block *block, vrk_stream_state *stream)
{
    vrk_use *use = vrk_use_add(block, stream, NULL);
    if (use && use->until) {
        vrk_use_stop_waiting(use);
        use->until = 0;
    }
    return use;
}

static vrk_status add_stream(const vrk_freeing *f, vrk_stream_state *stream)
{
    return f->has_synchronized || use_until_free(f->block, stream) ? VRK_OK
                                                                   : vrk_fail_host_memory();
}

static vrk_status add_graph(vrk_block *block, vrk_capture *graph)
{
    vrk_use *use = vrk_use_add(block, NULL, graph);
    if (!use) {
        return vrk_fail_host_memory();
    }
    use->is_provisional = false;
    return VRK_OK;
}

/* ---- 1. Declared streams ---- */

bool vrk_is_ordered_already(const vrk_block *block, const vrk_stream_state *stream)
{
    return stream == block->heap->owner->stream && !vrk_cache_is_host_visible(stream->cache);
}

vrk_status vrk_use_record(vrk_block *block, vrk_stream_state *stream)
{
    bool is_capturing = vrk_is_capturing_state(stream);
    bool is_ordered = vrk_is_ordered_already(block, stream);
    if (is_capturing &&
        !(is_ordered && vrk_arena_is_held_by(block->heap->owner, stream->capture))) {
        VRK_TRY(add_graph(block, stream->capture));
    }
    if (is_ordered) {
        return VRK_OK;
    }
    vrk_use *use = use_until_free(block, stream);
    if (!use) {
        return vrk_fail_host_memory();
    }
    use->is_recorded = !is_capturing;
    return VRK_OK;
}

/* A capturing state outlasts the streams that have its handle, so it keeps no flag of its own. */
static bool is_registered(const vrk_stream_state *stream)
{
    return vrk_is_capturing_state(stream)
               ? vrk_is_registered(&stream->cache->allocator->registry, stream->handle,
                                   (vrk_stream_name){.thread = stream->thread})
               : stream->is_registered;
}

/* After a fault vrk_release_stream() fails, yet the program goes on to destroy the stream. */
static bool can_use_handle(const vrk_freeing *f, const vrk_stream_state *stream, bool is_recorded)
{
    return vrk_may_call_driver(f) && (is_recorded || is_registered(stream)) &&
           !stream->is_released && !stream->is_stale && !f->cache->driver->fault_code &&
           (!stream->thread || stream->thread == f->caller->thread);
}

/* Joining a capture, or asking a stream who it is, does harm if another thread ends or begins a
 * capture there at that moment. */
static bool has_stream_to_itself(const vrk_freeing *f, const vrk_stream_state *stream)
{
    unsigned suspensions = f->caller->suspensions;
    return vrk_is_alone(f->caller) || stream->thread ||
           (suspensions > 0 && is_registered(stream) &&
            (suspensions == f->cache->allocator->captures.suspensions ||
             stream->named_by == f->caller->thread));
}

/* Nothing may ever tell us of this graph's end. A registered stream's block is kept regardless,
 * and any other only if a later call shows us the capture. */
static vrk_status add_suspected_graph(const vrk_freeing *f, const vrk_stream_state *stream,
                                      vrk_capture *graph)
{
    bool is_kept = is_registered(stream);
    for (const vrk_use *use = f->block->uses; use; use = use->next) {
        is_kept |= use->graph == graph && !use->is_provisional; /* for an earlier stream */
    }
    VRK_TRY(add_graph(f->block, graph));
    vrk_use_add(f->block, NULL, graph)->is_provisional = !is_kept;
    if (is_registered(stream) || stream->named_by == f->caller->thread) {
        vrk_cache_unlock(f->cache);
        vrk_warn(f->cache->allocator->warner,
                 "a block was freed during a capture of one of its streams that may be another "
                 "thread's. If the graph uses the block, free it with vrk_free_on_stream on the "
                 "capturing thread");
        vrk_cache_lock(f->cache);
    }
    return VRK_OK;
}

/* No lock is held. A capture that ended before it came under suspicion can never be shown to us, so
 * the stream is asked a second time. */
static vrk_status find_capture(const vrk_freeing *f, const vrk_stream_state *stream, bool may_join,
                               vrk_capture **graph)
{
    vrk_allocator *allocator = f->cache->allocator;
    vrk_driver *driver = allocator->driver;
    vrk_stream_facts facts = {.context = stream->context};
    VRK_TRY(driver->ops.ask_capture(driver, stream->context, stream->handle, &facts));
    if (!facts.is_capturing) {
        return VRK_OK;
    }
    vrk_thread_for(allocator, f->caller, NULL);
    /* Another thread may have ended the capture and resumed by now, so this shows a broken promise
     * only if the capture is seen again afterwards. */
    bool is_unannounced = allocator->captures.suspensions == 0;
    const vrk_stream_facts first = facts;
    VRK_TRY(vrk_captures_see(allocator, f->caller, stream->handle, &facts, may_join, graph));
    if ((*graph)->is_suspected &&
        driver->ops.ask_capture(driver, stream->context, stream->handle, &facts) == VRK_OK &&
        (!facts.is_capturing || facts.capture_id != (*graph)->id)) {
        vrk_capture_release(*graph);
        *graph = NULL;
    } else if (is_unannounced) {
        vrk_registry_check(allocator, stream->handle, &first);
    }
    return VRK_OK;
}

static vrk_status look_for_capture(const vrk_freeing *f, vrk_stream_state *stream)
{
    vrk_capture *graph = NULL;
    bool may_join = has_stream_to_itself(f, stream);
    stream->handle_users++;
    vrk_cache_unlock(f->cache);
    vrk_status status = find_capture(f, stream, may_join, &graph);
    vrk_cache_lock(f->cache);
    stream->handle_users--;
    if (graph) {
        status = graph->is_suspected ? add_suspected_graph(f, stream, graph)
                                     : add_graph(f->block, graph);
        vrk_capture_release(graph);
    }
    /* A capture that has failed, or a context that is finished, will run no graph. */
    bool is_moot =
        status == VRK_ERROR_CAPTURE || status == VRK_ERROR_CONTEXT_LOST || vrk_is_fatal(status);
    return is_moot ? VRK_OK : status;
}

/* Covers the work queued so far on the use's stream: with a fence now, or else with the first that
 * can be had. */
static vrk_status fence_use(vrk_freeing *f, const vrk_use *use)
{
    vrk_stream_state *stream = use->stream;
    if (!vrk_is_capturing_state(stream) && can_use_handle(f, stream, use->is_recorded)) {
        bool verifies = stream != f->named && !stream->is_registered && vrk_is_alone(f->caller);
        vrk_status status = vrk_fence_record(f->cache, stream, verifies, NULL);
        if (status == VRK_OK) {
            return VRK_OK;
        }
        if (status == VRK_ERROR_INVALID_ARGUMENT) {
            vrk_stream_make_stale(stream); /* it failed to be verified */
        } else if (status != VRK_ERROR_NOT_SUPPORTED &&
                   can_use_handle(f, stream, use->is_recorded)) {
            VRK_TRY(look_for_capture(f, stream));
        }
    }
    f->is_firm |= stream != f->own;
    vrk_stream_want_fence(stream);
    return VRK_OK;
}

/* ---- 2. Its own stream ---- */

/* The capture of its own stream is open, and has taken memory from its arena. */
static bool is_in_own_capture(const vrk_freeing *f)
{
    const vrk_capture *capture = f->own->capture;
    return capture && capture->is_open && !f->is_in_doubt &&
           vrk_arena_is_held_by(f->block->heap->owner, capture);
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

static vrk_status add_own_stream(vrk_freeing *f, bool is_scratch)
{
    vrk_stream_state *own = f->own;
    bool is_host_visible = vrk_cache_is_host_visible(f->cache);
    if (f->caller->has_ended && own->thread == f->caller->thread) {
        own->is_released = false; /* a later destructor may have queued more work */
    }
    if (f->cache->allocator->captures.suspensions > 0 && own != f->named && !is_scratch &&
        can_use_handle(f, own, false)) {
        VRK_TRY(look_for_capture(f, own));
    }
    if (own->kind == VRK_PLAIN_STATE) {
        return is_host_visible ? add_stream(f, own) : VRK_OK;
    }
    if (is_scratch) {
        VRK_TRY(is_host_visible ? add_graph(f->block, own->capture) : VRK_OK);
        if (f->block->heap->owner->own_graph) {
            drop_capturing_uses(f->block);
            return VRK_OK;
        }
        return is_host_visible ? add_stream(f, own) : VRK_OK;
    }
    /* A graph may be launched on any stream, and a context's block used on any, unless the call
     * says on which. */
    if (!f->named || vrk_is_capturing_state(f->named)) {
        return add_stream(f, own->whole);
    }
    return vrk_is_capturing_state(own) ? add_stream(f, own) : VRK_OK;
}

/* ---- 3. The freeing thread's stream ---- */

static vrk_status add_freeing_thread(const vrk_freeing *f)
{
    const vrk_stream_state *own = f->own;
    if (own->handle != VRK_STREAM_PER_THREAD || own->thread == f->caller->thread ||
        f->has_synchronized) {
        return VRK_OK;
    }
    if (!vrk_may_call_driver(f)) {
        /* The driver's thread, which runs host functions, has never named a stream. */
        return f->caller->thread ? add_stream(f, own->whole) : VRK_OK;
    }
    vrk_stream_state *stream;
    vrk_cache_unlock(f->cache);
    if (vrk_stream_visit(f->cache, f->caller, VRK_STREAM_PER_THREAD, own->context->device,
                         &stream) != VRK_OK) {
        vrk_cache_lock(f->cache);
        return add_stream(f, own->whole);
    }
    vrk_status status = vrk_use_record(f->block, stream);
    stream->references--;
    return status;
}

/* ---- 4. Open captures ---- */

static bool may_have_been_given(const vrk_freeing *f, const vrk_capture *capture)
{
    int device = capture->context->device;
    bool is_near = vrk_cache_is_host_visible(f->cache) || device == f->cache->device ||
                   capture->thread == f->caller->thread;
    for (const vrk_use *use = f->block->uses; use && !is_near; use = use->next) {
        is_near = use->stream && use->stream->context->device == device;
    }
    return is_near && capture->is_watched;
}

/* Its stream was outside these captures when it was born, and is likely to stay so. */
void vrk_note_birth(vrk_block *block)
{
    vrk_captures *captures = &vrk_cache_of(block)->allocator->captures;
    vrk_lock_acquire(&captures->open_lock);
    VRK_LIST_EACH (vrk_capture, capture, &captures->open, open_link) {
        vrk_use *use = vrk_use_add(block, NULL, capture);
        if (use) {
            use->is_provisional = true;
        }
    }
    vrk_lock_release(&captures->open_lock);
}

/* A stream that has joined a capture stays in it to the end. */
void vrk_settle_provisional(vrk_stream_state *stream)
{
    VRK_LIST_EACH (vrk_use, use, &stream->provisional, own_link) {
        vrk_list_remove(&use->own_link);
        if (use->graph->is_open) {
            vrk_use_end(use);
        }
    }
}

static void drop_moot_births(const vrk_freeing *f)
{
    for (vrk_use *use = f->block->uses, *next; use; use = next) {
        next = use->next;
        if (use->is_provisional && (!use->graph->is_open || !may_have_been_given(f, use->graph))) {
            vrk_use_end(use);
        }
    }
}

/* The capturing thread may have given the graph a new block of another stream without declaring
 * that. So the graph keeps the first few, but not all those of a loop that runs beside it. */
static bool forgives(vrk_capture *capture, const vrk_freeing *f)
{
    if (capture->thread != f->caller->thread || capture->forgiven_bytes >= MOST_FORGIVEN) {
        return false;
    }
    capture->forgiven_bytes += f->block->size;
    return true;
}

static vrk_status add_open_captures(const vrk_freeing *f)
{
    vrk_captures *captures = &f->cache->allocator->captures;
    vrk_status status = VRK_OK;
    vrk_lock_acquire(&captures->open_lock);
    VRK_LIST_EACH (vrk_capture, capture, &captures->open, open_link) {
        if (!may_have_been_given(f, capture)) {
            continue;
        }
        vrk_use *use = vrk_use_add(f->block, NULL, capture);
        if (use) {
            use->is_provisional = use->is_provisional && !f->is_firm && !forgives(capture, f);
        } else {
            status = vrk_fail_host_memory();
        }
    }
    vrk_lock_release(&captures->open_lock);
    return status;
}

vrk_status vrk_find_users(vrk_freeing *f)
{
    bool is_scratch = is_in_own_capture(f);
    drop_moot_births(f);
    VRK_TRY(add_own_stream(f, is_scratch));
    VRK_TRY(add_freeing_thread(f));
    for (const vrk_use *use = f->block->uses; use && !f->has_synchronized; use = use->next) {
        if (use->stream && !use->until) {
            VRK_TRY(fence_use(f, use));
        }
    }
    return f->cache->allocator->captures.open_count > 0 && !is_scratch ? add_open_captures(f)
                                                                       : VRK_OK;
}
