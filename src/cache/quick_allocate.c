/* Between the fast path and the slow: any request that its own arena can serve. These are the first
 * steps of vrk_allocate(), so taking them here changes no placement. */
#include "cache/fast_path.h"
#include "cache/order/order.h"

static vrk_pool pool_of(const vrk_caller *caller, const vrk_alloc_options *options)
{
    return options->pool ? options->pool : caller->pool;
}

VRK_INLINE bool is_open(const vrk_arena *arena)
{
    return !arena->tenant->pool->is_released && !arena->tenant->pool->is_paused;
}

VRK_INLINE vrk_arena *fast_arena(const vrk_stream_state *stream, vrk_pool pool)
{
    if (pool == VRK_POOL_DEFAULT) {
        return stream->fast_arenas[0];
    }
    vrk_arena *arena = stream->fast_arenas[1];
    return arena && arena->pool == pool && is_open(arena) ? arena : NULL;
}

VRK_INLINE void *take(vrk_cache *cache, vrk_arena *arena, size_t size, size_t alignment)
{
    return cache->slows_allocations
               ? NULL
               : vrk_take_best_fit(cache, arena, size,
                                   alignment > VRK_BASE_ALIGNMENT ? alignment : 0, false);
}

static vrk_arena *usual_arena(vrk_stream_state *stream, vrk_pool pool)
{
    const vrk_cache *cache = stream->cache;
    if (cache->slows_allocations || stream->is_released || !cache->usual_style->is_cached) {
        return NULL;
    }
    vrk_arena *arena = vrk_arena_find(stream, pool, cache->usual_style, NULL);
    return arena && (!arena->tenant || is_open(arena)) ? arena : NULL;
}

void *vrk_allocate_after_miss(vrk_stream_state *stream, vrk_caller *caller, size_t size,
                              const vrk_alloc_options *options)
{
    vrk_cache *cache = stream->cache;
    vrk_pool pool = pool_of(caller, options);
    vrk_arena *arena = fast_arena(stream, pool);
    bool has_missed = arena != NULL;
    if (!arena && !(arena = usual_arena(stream, pool))) {
        return vrk_allocate_elsewhere(cache, caller, (vrk_stream_name){stream->key, stream->thread},
                                      size, options);
    }
    arena->references++;
    void *pointer = NULL;
    bool is_sound = vrk_stream_answer(stream) == VRK_OK;
    for (bool has_polled = false; is_sound && !pointer && !has_polled; has_missed = true) {
        if (has_missed) {
            has_polled = true;
            is_sound = arena->pending_bytes > 0 &&
                       vrk_cache_poll(cache, vrk_search_budget(size)) == VRK_OK;
        }
        pointer = is_sound && (!arena->tenant || is_open(arena))
                      ? take(cache, arena, size, options->alignment)
                      : NULL;
    }
    arena->references--;
    if (!stream->wants_fence && !stream->is_released && arena->style == cache->usual_style) {
        stream->fast_arenas[pool != VRK_POOL_DEFAULT] = arena;
    }
    vrk_cache_unlock(cache);
    return pointer;
}

VRK_INLINE bool may_serve(const vrk_cache *cache, const vrk_alloc_options *options)
{
    return cache->kind == options->kind &&
           (options->device == VRK_DEVICE_OF_STREAM || options->device == cache->device ||
            cache->kind == VRK_MEMORY_PINNED);
}

/* A stream that is only a guest in a cache has no arena there. */
VRK_INLINE bool may_allocate(const vrk_stream_state *stream, const vrk_alloc_options *options)
{
    return stream &&
           (options->device == VRK_DEVICE_OF_STREAM || options->device == stream->context->device);
}

VRK_INLINE void *allocate_on(vrk_stream_state *stream, vrk_caller *caller, size_t size,
                             const vrk_alloc_options *options)
{
    vrk_cache *cache = stream->cache;
    vrk_arena *arena = fast_arena(stream, pool_of(caller, options));
    void *pointer = VRK_LIKELY(arena) ? take(cache, arena, size, options->alignment) : NULL;
    if (VRK_UNLIKELY(!pointer)) {
        return vrk_allocate_after_miss(stream, caller, size, options);
    }
    vrk_cache_unlock(cache);
    return pointer;
}

void *vrk_allocate_elsewhere(vrk_cache *tried, vrk_caller *caller, vrk_stream_name name,
                             size_t size, const vrk_alloc_options *options)
{
    vrk_cache_unlock(tried);
    for (vrk_cache *cache = tried->allocator->caches; cache; cache = cache->next) {
        if (cache == tried || !may_serve(cache, options)) {
            continue;
        }
        vrk_cache_lock(cache);
        vrk_stream_state *stream = vrk_stream_find(cache, name);
        /* At most one cache is the stream's home, so this does not go round. */
        if (may_allocate(stream, options) && stream->context->device == cache->device) {
            vrk_caller_remember(caller, cache);
            return allocate_on(stream, caller, size, options);
        }
        vrk_cache_unlock(cache);
    }
    return NULL;
}

void *vrk_allocate_cached(vrk_caller *caller, size_t size, vrk_stream stream,
                          const vrk_alloc_options *options)
{
    vrk_cache *cache = caller->last_cache;
    if (VRK_UNLIKELY(!cache || size - 1 >= VRK_REQUEST_MAX)) {
        return NULL;
    }
    if (!may_serve(cache, options)) {
        for (cache = cache->allocator->caches; cache && !may_serve(cache, options);) {
            cache = cache->next;
        }
        if (!cache) {
            return NULL;
        }
        vrk_caller_remember(caller, cache);
    }
    if (VRK_UNLIKELY(options->device >= cache->driver->device_count)) {
        return NULL;
    }
    vrk_stream_name name =
        vrk_name_for(caller, stream, vrk_identify_on(cache, caller, stream, options->device));
    name.thread = options->flags & VRK_ALLOC_FOR_CONTEXT ? VRK_EVERY_THREAD : name.thread;
    vrk_cache_lock(cache);
    vrk_stream_state *state = vrk_stream_find(cache, name);
    return VRK_LIKELY(may_allocate(state, options))
               ? allocate_on(state, caller, size, options)
               : vrk_allocate_elsewhere(cache, caller, name, size, options);
}
