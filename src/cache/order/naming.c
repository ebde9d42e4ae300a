/* From the stream handle in a call to the state that a cache keeps for that stream. */
#include "cache/fast_path.h"
#include "cache/order/order.h"

typedef struct naming {
    vrk_allocator *allocator;
    vrk_caller *caller;
    vrk_stream handle;
    uint64_t thread;
    vrk_stream_facts facts;
    vrk_capture *capture; /* a reference, if it is capturing */
} naming;

uint64_t vrk_thread_for(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle)
{
    if (!caller->thread) {
        caller->thread = ++allocator->thread_count;
    }
    if (handle != VRK_STREAM_PER_THREAD) {
        return 0;
    }
    if (caller->on_own_stream) {
        caller->on_own_stream();
        caller->on_own_stream = NULL;
    }
    return caller->thread;
}

static naming begin_naming(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle)
{
    return (naming){.allocator = allocator,
                    .caller = caller,
                    .handle = handle ? handle : VRK_STREAM_LEGACY,
                    .thread = vrk_thread_for(allocator, caller, handle)};
}

static vrk_status resolve(naming *n, int device)
{
    vrk_driver *driver = n->allocator->driver;
    VRK_TRY(driver->ops.resolve(driver, n->handle, device, &n->facts));
    vrk_registry_check(n->allocator, n->handle, &n->facts);
    return n->facts.is_capturing && n->thread != VRK_EVERY_THREAD
               ? vrk_captures_see(n->allocator, n->caller, n->handle, &n->facts, true, &n->capture)
               : VRK_OK;
}

/* The call shows that the stream is alive, and whether it is capturing. */
static vrk_stream_state *begin_call(vrk_stream_state *stream, const naming *n)
{
    stream->references++;
    stream->named_by = n->caller->thread;
    stream->is_released = false;
    if (stream->capture != n->capture) {
        vrk_capture_release(stream->capture);
        stream->capture = vrk_capture_retain(n->capture);
        stream->whole->captures_missed += stream->whole->all_unfenced_bytes > 0;
    }
    return stream;
}

void vrk_stream_leave(vrk_stream_state *stream)
{
    stream->references--;
    vrk_cache_unlock(stream->cache);
}

/* A stream that the cache has met before costs no further driver call. */
VRK_INLINE vrk_stream_state *lock_if_known(vrk_cache *cache, vrk_stream_name name, int device)
{
    vrk_cache_lock(cache);
    vrk_stream_state *stream = vrk_stream_find(cache, name);
    if (stream && !stream->context->is_lost &&
        (device == VRK_DEVICE_OF_STREAM || device == stream->context->device)) {
        return stream;
    }
    vrk_cache_unlock(cache);
    return NULL;
}

VRK_INLINE vrk_stream_state *lock_if_at_home(vrk_cache *cache, vrk_stream_name name,
                                             const vrk_alloc_options *options)
{
    int home = cache->kind == VRK_MEMORY_PINNED ? options->device : cache->device;
    bool may_be = cache->kind == options->kind &&
                  (options->device == VRK_DEVICE_OF_STREAM || options->device == home);
    return may_be ? lock_if_known(cache, name, home) : NULL;
}

static vrk_stream_state *lock_known_anywhere(const naming *n, const vrk_alloc_options *options)
{
    vrk_cache *cache = n->allocator->caches;
    if (!cache) {
        return NULL;
    }
    vrk_stream_name name = {vrk_identify_on(cache, n->caller, n->handle, options->device),
                            n->thread};
    vrk_cache *likeliest = n->caller->last_cache;
    vrk_stream_state *stream = likeliest ? lock_if_at_home(likeliest, name, options) : NULL;
    for (; cache && !stream; cache = cache->next) {
        stream = lock_if_at_home(cache, name, options);
    }
    return stream;
}

static vrk_status enter_resolved(vrk_cache *cache, const naming *n, vrk_stream_state **entered)
{
    vrk_cache_lock(cache);
    vrk_stream_state *stream = vrk_stream_for(cache, n->handle, n->thread, &n->facts, n->capture);
    if (!stream) {
        vrk_cache_unlock(cache);
        return vrk_fail_host_memory();
    }
    *entered = begin_call(stream, n);
    return VRK_OK;
}

vrk_status vrk_stream_visit(vrk_cache *cache, vrk_caller *caller, vrk_stream handle, int device,
                            vrk_stream_state **stream)
{
    naming n = begin_naming(cache->allocator, caller, handle);
    *stream = lock_if_known(
        cache, (vrk_stream_name){vrk_identify_on(cache, caller, handle, device), n.thread}, device);
    if (*stream) {
        begin_call(*stream, &n);
        return VRK_OK;
    }
    VRK_TRY(resolve(&n, device));
    vrk_status status = enter_resolved(cache, &n, stream);
    vrk_capture_release(n.capture);
    return status;
}

static vrk_status enter_home(const naming *n, const vrk_alloc_options *options,
                             vrk_stream_state **stream)
{
    int home = n->facts.context->device;
    if (options->device != VRK_DEVICE_OF_STREAM && options->device != home) {
        return vrk_fail(VRK_ERROR_INVALID_DEVICE,
                        "the options name device %d, but the stream belongs to device %d",
                        options->device, home);
    }
    vrk_cache *cache;
    VRK_TRY(vrk_allocator_cache(n->allocator, home, options->kind, &cache));
    return enter_resolved(cache, n, stream);
}

vrk_status vrk_stream_enter(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle,
                            const vrk_alloc_options *options, vrk_stream_state **stream)
{
    naming n = begin_naming(allocator, caller, handle);
    n.thread = options->flags & VRK_ALLOC_FOR_CONTEXT ? VRK_EVERY_THREAD : n.thread;
    *stream = lock_known_anywhere(&n, options);
    if (*stream) {
        begin_call(*stream, &n);
        return VRK_OK;
    }
    VRK_TRY(resolve(&n, options->device));
    vrk_drop_lost_contexts(allocator);
    vrk_status status = enter_home(&n, options, stream);
    vrk_capture_release(n.capture);
    return status;
}
