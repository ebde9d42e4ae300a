/* From a caller's stream handle to the state that a cache keeps for that stream. */
#include "cache/fast_path.h"
#include "cache/order/order.h"

#include <stdlib.h>

enum {
    RECORDS_BETWEEN_PRUNINGS = 64
};

/* A stream as one call names it. */
typedef struct stream_ref {
    vrk_stream handle;
    uint64_t caller;
    uint64_t thread; /* the caller, if the stream is its own */
    vrk_stream_facts facts;
    const vrk_context *ruled_out; /* of a capturing stream: this one, and those before it */
    vrk_capture *capture;         /* a reference, if it is capturing */
} stream_ref;

static stream_ref name_stream(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle)
{
    if (!caller->thread) {
        caller->thread = ++allocator->thread_count;
    }
    return (stream_ref){.handle = handle ? handle : VRK_STREAM_LEGACY,
                        .caller = caller->thread,
                        .thread = handle == VRK_STREAM_PER_THREAD ? caller->thread : 0};
}

vrk_stream_state *vrk_stream_find(const vrk_cache *cache, vrk_stream_key key, uint64_t thread)
{
    return vrk_stream_in_bucket(*vrk_stream_bucket((vrk_cache *)cache, key), key, thread);
}

static bool has_handle(const vrk_stream_state *stream, const stream_ref *name)
{
    return stream->handle == name->handle && stream->thread == name->thread &&
           !atomic_load(&stream->context->is_lost);
}

void vrk_stream_set_capture(vrk_stream_state *stream, vrk_capture *capture)
{
    if (stream->capture == capture) {
        return;
    }
    vrk_capture_release(stream->capture);
    stream->capture = capture ? vrk_capture_retain(capture) : NULL;
    stream->fast_arena = NULL;
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        vrk_arena_review(arena);
    }
}

/* Calls `visit` on every state, in every cache, that has the named handle. */
static void visit_same_handle(vrk_allocator *allocator, stream_ref *name,
                              void (*visit)(vrk_stream_state *, stream_ref *))
{
    for (vrk_cache *cache = allocator->caches; cache; cache = cache->next) {
        vrk_cache_lock(cache);
        VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
            if (has_handle(stream, name)) {
                visit(stream, name);
            }
        }
        vrk_cache_unlock(cache);
    }
}

/* Finds the next context, by the order of their records, in which the handle has been met. */
static void recall_context(vrk_stream_state *stream, stream_ref *name)
{
    uintptr_t place = (uintptr_t)stream->context;
    if (!stream->is_released && place > (uintptr_t)name->ruled_out &&
        (!name->facts.context || place < (uintptr_t)name->facts.context)) {
        name->facts.context = stream->context;
    }
}

/* From now on a free of the stream's earlier blocks may be part of the graph. */
static void note_capture(vrk_stream_state *stream, stream_ref *name)
{
    if (stream->context == name->facts.context) {
        vrk_stream_set_capture(stream, name->capture);
    }
}

/* A capturing stream cannot be asked for its context. A handle comes back as any device's stream,
 * so each context that has had it is tried, and then the current one. */
static vrk_status see_capture(vrk_allocator *allocator, int device, stream_ref *name)
{
    vrk_stream_facts *facts = &name->facts;
    vrk_status status = VRK_ERROR_INVALID_DEVICE;
    for (bool is_last = false; status == VRK_ERROR_INVALID_DEVICE && !is_last;) {
        facts->context = NULL;
        if (name->handle != VRK_STREAM_PER_THREAD) {
            visit_same_handle(allocator, name, recall_context);
        }
        is_last = !facts->context;
        if (is_last) {
            vrk_stream_facts legacy;
            VRK_TRY(allocator->driver->ops.resolve(allocator->driver, NULL, device, &legacy));
            facts->context = legacy.context;
        }
        name->ruled_out = facts->context;
        status = vrk_captures_see(&allocator->captures, facts->context, name->handle,
                                  facts->capture_id, &name->capture);
    }
    if (status == VRK_OK) {
        visit_same_handle(allocator, name, note_capture);
    }
    return status;
}

static vrk_status resolve(vrk_allocator *allocator, int device, stream_ref *name)
{
    vrk_driver *driver = allocator->driver;
    VRK_TRY(driver->ops.resolve(driver, name->handle, device, &name->facts));
    return name->facts.is_capturing ? see_capture(allocator, device, name) : VRK_OK;
}

static vrk_stream_state *find_named(const vrk_cache *cache, const stream_ref *name)
{
    if (!name->capture) {
        return vrk_stream_find(cache, name->facts.key, name->thread);
    }
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        if (vrk_is_capturing_state(stream) && has_handle(stream, name) &&
            stream->context == name->facts.context && !stream->is_released) {
            return stream;
        }
    }
    return NULL;
}

static vrk_stream_state *add_stream(vrk_cache *cache, const stream_ref *name)
{
    vrk_streams_make_room(cache);
    vrk_stream_state *stream = malloc(sizeof *stream);
    if (!stream) {
        return NULL;
    }
    *stream = (vrk_stream_state){.key = name->facts.key,
                                 .thread = name->thread,
                                 .cache = cache,
                                 .context = name->facts.context,
                                 .handle = name->handle};
    vrk_list_init(&stream->fences);
    vrk_list_init(&stream->waiting);
    vrk_list_init(&stream->arenas);
    vrk_list_append(&cache->streams, &stream->link);
    if (!vrk_is_capturing_state(stream)) {
        vrk_stream_state **bucket = vrk_stream_bucket(cache, stream->key);
        stream->next_in_bucket = *bucket;
        *bucket = stream;
    }
    return stream;
}

/* Makes sure that no call finds this state again. */
void vrk_stream_unlist(vrk_stream_state *stream)
{
    vrk_stream_state **link = vrk_stream_bucket(stream->cache, stream->key);
    while (*link && *link != stream) {
        link = &(*link)->next_in_bucket;
    }
    if (*link) {
        *link = stream->next_in_bucket;
    }
}

/* The call shows that the stream is alive, and whether it is capturing. */
static void begin_call(vrk_stream_state *stream, const stream_ref *name)
{
    stream->references++;
    stream->named_by = name->caller;
    vrk_stream_set_capture(stream, name->capture);
    if (stream->is_released) {
        stream->is_released = false;
        stream->proven = vrk_min(stream->proven, stream->cache->clock);
    }
}

void vrk_stream_leave(vrk_stream_state *stream)
{
    stream->references--;
    vrk_cache_unlock(stream->cache);
}

static bool is_at_home(const vrk_stream_state *stream)
{
    return stream->cache->kind == VRK_MEMORY_PINNED ||
           stream->context->device == stream->cache->device;
}

/* A stream that the cache has met before costs no further driver call. */
static vrk_stream_state *enter_if_known(vrk_cache *cache, vrk_stream_key key,
                                        const stream_ref *name, bool as_guest)
{
    vrk_cache_lock(cache);
    vrk_stream_state *stream = vrk_stream_find(cache, key, name->thread);
    if (!stream || (!as_guest && !is_at_home(stream)) || atomic_load(&stream->context->is_lost)) {
        vrk_cache_unlock(cache);
        return NULL;
    }
    begin_call(stream, name);
    return stream;
}

static vrk_status enter_resolved(vrk_cache *cache, const stream_ref *name,
                                 vrk_stream_state **entered)
{
    vrk_cache_lock(cache);
    vrk_stream_state *stream = find_named(cache, name);
    if (stream && stream->context != name->facts.context) {
        vrk_stream_unlist(stream); /* a reset that kept the context's id */
        stream = NULL;
    }
    if (!stream && !(stream = add_stream(cache, name))) {
        vrk_cache_unlock(cache);
        return vrk_fail_host_memory();
    }
    begin_call(stream, name);
    *entered = stream;
    return VRK_OK;
}

static vrk_stream_key identify(const vrk_allocator *allocator, vrk_stream handle, int device)
{
    vrk_driver *driver = allocator->driver;
    return device == VRK_DEVICE_OF_STREAM ? driver->ops.identify(driver, handle)
                                          : VRK_NO_STREAM_KEY;
}

vrk_status vrk_stream_visit(vrk_cache *cache, vrk_caller *caller, vrk_stream handle, int device,
                            vrk_stream_state **stream)
{
    stream_ref name = name_stream(cache->allocator, caller, handle);
    *stream = enter_if_known(cache, identify(cache->allocator, handle, device), &name, true);
    if (*stream) {
        return VRK_OK;
    }
    VRK_TRY(resolve(cache->allocator, device, &name));
    vrk_status status = enter_resolved(cache, &name, stream);
    vrk_capture_release(name.capture);
    return status;
}

static vrk_status enter_home(vrk_allocator *allocator, const stream_ref *name, int device,
                             vrk_memory_kind kind, vrk_stream_state **stream)
{
    int home = name->facts.context->device;
    if (device != VRK_DEVICE_OF_STREAM && device != home) {
        return vrk_fail(VRK_ERROR_INVALID_DEVICE,
                        "the options name device %d, but the stream belongs to device %d", device,
                        home);
    }
    vrk_cache *cache;
    VRK_TRY(vrk_allocator_cache(allocator, home, kind, &cache));
    return enter_resolved(cache, name, stream);
}

vrk_status vrk_stream_enter(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle,
                            int device, vrk_memory_kind kind, vrk_stream_state **stream)
{
    stream_ref name = name_stream(allocator, caller, handle);
    vrk_stream_key key = identify(allocator, handle, device);
    vrk_cache *hint = kind == VRK_MEMORY_DEVICE ? caller->cache : NULL;
    *stream = key && hint ? enter_if_known(hint, key, &name, false) : NULL;
    for (vrk_cache *cache = allocator->caches; key && cache && !*stream; cache = cache->next) {
        if (cache->kind == kind && cache != hint) {
            *stream = enter_if_known(cache, key, &name, false);
        }
    }
    if (*stream) {
        return VRK_OK;
    }
    VRK_TRY(resolve(allocator, device, &name));
    vrk_drop_lost_contexts(allocator);
    vrk_status status = enter_home(allocator, &name, device, kind, stream);
    vrk_capture_release(name.capture);
    return status;
}

void vrk_streams_close_fast_path(vrk_cache *cache)
{
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        stream->fast_arena = NULL;
    }
}

static void destroy_stream(vrk_stream_state *stream)
{
    VRK_LIST_EACH (vrk_fence, fence, &stream->fences, link) {
        vrk_fence_retire(stream, fence);
    }
    vrk_capture_release(stream->capture);
    vrk_stream_unlist(stream);
    vrk_list_remove(&stream->link);
    free(stream);
}

void vrk_streams_prune(vrk_cache *cache)
{
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        bool is_needed = stream->references > 0;
        VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
            vrk_arena_drop_holds(arena, false);
            if (arena->searches == 0 && vrk_list_is_empty(&arena->heaps[0].segments) &&
                vrk_list_is_empty(&arena->heaps[1].segments)) {
                vrk_arena_destroy(arena);
            } else {
                is_needed = true;
            }
        }
        if (!is_needed) {
            destroy_stream(stream);
        }
    }
}

void vrk_streams_make_room(vrk_cache *cache)
{
    if (++cache->records_made % RECORDS_BETWEEN_PRUNINGS == 0) {
        vrk_streams_prune(cache);
    }
}
