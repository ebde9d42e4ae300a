/* Making, finding and forgetting the states of streams. */
#include "cache/fast_path.h"
#include "cache/order/order.h"

#include <stdlib.h>

enum {
    LEAST_PRUNING_CREDIT = 64
};

static uint64_t handle_hash(vrk_stream_kind kind, const vrk_context *context, vrk_stream handle,
                            uint64_t thread)
{
    return vrk_scatter((uintptr_t)context + kind) + (uintptr_t)handle + (thread << 8);
}

vrk_stream_state *vrk_stream_by_handle(const vrk_cache *cache, vrk_stream_kind kind,
                                       const vrk_context *context, vrk_stream handle,
                                       uint64_t thread)
{
    uint64_t hash = handle_hash(kind, context, handle, thread);
    VRK_HASH_EACH (vrk_stream_state, stream, &cache->streams_by_handle, hash, by_handle) {
        if (stream->kind == kind && stream->context == context && stream->handle == handle &&
            stream->thread == thread) {
            return stream;
        }
    }
    return NULL;
}

static void part_twins(vrk_stream_state *stream)
{
    if (stream->twin) {
        stream->twin->twin = NULL;
        stream->twin = NULL;
    }
}

/* A stream that is older than a capture on its handle, and is fenced after it, was the one
 * captured. */
static void pair_twins(vrk_stream_state *plain, vrk_stream_state *capturing)
{
    if (plain && capturing &&
        (vrk_is_default_stream(plain->handle) || plain->key < capturing->key)) {
        plain->twin = capturing;
        capturing->twin = plain;
        if (capturing->wants_fence) {
            vrk_stream_want_fence(plain);
        }
    }
}

void vrk_stream_make_stale(vrk_stream_state *stream)
{
    vrk_hash_remove(&stream->cache->streams_by_key, &stream->by_key);
    vrk_hash_remove(&stream->cache->streams_by_handle, &stream->by_handle);
    part_twins(stream);
    vrk_stream_close_fast_path(stream);
    stream->is_stale = true;
    stream->is_registered = false;
}

static vrk_stream_state *add_state(vrk_cache *cache, vrk_stream_kind kind, vrk_context *context,
                                   vrk_stream handle, uint64_t thread)
{
    vrk_stream_state *stream = malloc(sizeof *stream);
    if (!stream) {
        return NULL;
    }
    *stream = (vrk_stream_state){.kind = kind,
                                 .thread = thread,
                                 .cache = cache,
                                 .context = context,
                                 .whole = stream,
                                 .handle = handle};
    vrk_list *lists[] = {&stream->fences,      &stream->waiting,      &stream->provisional,
                         &stream->arenas,      &stream->fenced_link,  &stream->due_link,
                         &stream->waiter_link, &stream->context_link, &stream->waiters};
    for (size_t i = 0; i < VRK_COUNT(lists); i++) {
        vrk_list_init(lists[i]);
    }
    vrk_list_append(&cache->streams, &stream->link);
    vrk_hash_add(&cache->streams_by_handle, &stream->by_handle,
                 handle_hash(kind, context, handle, thread));
    return stream;
}

static void give_key(vrk_stream_state *stream, vrk_stream_key key)
{
    vrk_stream_name name = {key, stream->thread};
    vrk_stream_state *earlier = vrk_stream_find(stream->cache, name);
    if (earlier) {
        vrk_stream_make_stale(earlier); /* a reset that kept the context's id */
    }
    stream->key = key;
    vrk_hash_add(&stream->cache->streams_by_key, &stream->by_key, vrk_name_hash(name));
}

static vrk_stream_state *context_state_for(vrk_cache *cache, vrk_context *context)
{
    vrk_stream_state *whole = vrk_stream_by_handle(cache, VRK_CONTEXT_STATE, context,
                                                   VRK_STREAM_LEGACY, VRK_EVERY_THREAD);
    if (!whole && (whole = add_state(cache, VRK_CONTEXT_STATE, context, VRK_STREAM_LEGACY,
                                     VRK_EVERY_THREAD))) {
        vrk_list_append(&cache->contexts, &whole->context_link);
    }
    return whole;
}

static vrk_stream_state *add_stream(vrk_cache *cache, vrk_stream handle, uint64_t thread,
                                    const vrk_stream_facts *facts, const vrk_capture *capture)
{
    vrk_context *context = facts->context;
    vrk_streams_prune_if_due(cache, 2);
    vrk_stream_state *whole = context_state_for(cache, context);
    vrk_stream_state *stream =
        whole ? add_state(cache, capture ? VRK_CAPTURING_STATE : VRK_PLAIN_STATE, context, handle,
                          thread)
              : NULL;
    if (!stream) {
        return NULL;
    }
    stream->whole = whole;
    whole->references++;
    cache->stream_count++;
    if (capture) {
        stream->key = capture->newest_key;
        pair_twins(vrk_stream_by_handle(cache, VRK_PLAIN_STATE, context, handle, thread), stream);
    } else {
        give_key(stream, facts->key);
        stream->identity = facts->identity;
        stream->is_registered = vrk_is_registered(&cache->allocator->registry, handle,
                                                  (vrk_stream_name){facts->key, thread});
        pair_twins(stream,
                   vrk_stream_by_handle(cache, VRK_CAPTURING_STATE, context, handle, thread));
    }
    return stream;
}

vrk_stream_state *vrk_stream_for(vrk_cache *cache, vrk_stream handle, uint64_t thread,
                                 const vrk_stream_facts *facts, const vrk_capture *capture)
{
    if (thread == VRK_EVERY_THREAD) {
        vrk_stream_state *whole = context_state_for(cache, facts->context);
        if (whole && !whole->key && facts->key) {
            give_key(whole, facts->key);
        }
        return whole;
    }
    vrk_stream_state *stream = vrk_stream_by_handle(
        cache, capture ? VRK_CAPTURING_STATE : VRK_PLAIN_STATE, facts->context, handle, thread);
    if (stream && !capture && stream->key != facts->key) {
        vrk_stream_make_stale(stream);
        stream = NULL;
    }
    return stream ? stream : add_stream(cache, handle, thread, facts, capture);
}

void vrk_streams_close_fast_path(vrk_cache *cache)
{
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        vrk_stream_close_fast_path(stream);
    }
}

static void destroy_state(vrk_stream_state *stream)
{
    vrk_stream_make_stale(stream);
    vrk_stream_drop_fences(stream);
    vrk_stream_note_covered(stream);
    vrk_capture_release(stream->capture);
    vrk_list_remove(&stream->link);
    vrk_list_remove(&stream->due_link);
    vrk_list_remove(&stream->waiter_link);
    vrk_list_remove(&stream->context_link);
    if (!vrk_is_context_state(stream)) {
        stream->whole->references--;
        stream->cache->stream_count--;
    }
    free(stream);
}

/* Tells whether the state itself is still needed. */
static bool prune_arenas(vrk_stream_state *stream)
{
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        /* An observer learns of a graph's end from its hold: see vrk_notify_of_gone_graphs(). */
        if (!stream->cache->observer.notify) {
            vrk_arena_drop_holds(arena, false);
        }
        if (arena->references == 0 && vrk_list_is_empty(&arena->heaps[0].segments) &&
            vrk_list_is_empty(&arena->heaps[1].segments)) {
            vrk_arena_destroy(arena);
        }
    }
    return stream->references > 0 || !vrk_list_is_empty(&stream->arenas) ||
           (stream->twin && !vrk_is_capturing_state(stream) &&
            !vrk_list_is_empty(&stream->twin->waiting));
}

void vrk_streams_prune(vrk_cache *cache)
{
    cache->prune_credit = 0;
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        if (!vrk_is_context_state(stream) && !prune_arenas(stream)) {
            destroy_state(stream);
        }
    }
    vrk_tenants_prune(cache);
    VRK_LIST_EACH (vrk_stream_state, whole, &cache->contexts, context_link) {
        if (prune_arenas(whole)) {
            continue;
        }
        vrk_stream_drop_fences(whole);
        if (!whole->spare_fences) {
            destroy_state(whole);
        }
    }
}

void vrk_streams_prune_if_due(vrk_cache *cache, size_t credit)
{
    cache->prune_credit += credit;
    if (cache->prune_credit >=
        vrk_max(cache->stream_count + cache->arenas_by_owner.count, LEAST_PRUNING_CREDIT)) {
        vrk_streams_prune(cache);
    }
}
