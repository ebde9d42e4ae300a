/* Between the fast path and the slow: any request that its own arena can serve. */
#include "cache/fast_path.h"
#include "cache/order/order.h"

static vrk_arena *usual_arena(vrk_stream_state *stream, vrk_pool pool)
{
    if (pool == VRK_POOL_DEFAULT && stream->fast_arena) {
        return stream->fast_arena;
    }
    const vrk_style *style = stream->cache->usual_style;
    vrk_arena *arena = style->is_cached ? vrk_arena_find(stream, pool, style, NULL) : NULL;
    if (arena && arena->named_pool) {
        return arena->named_pool->is_released ? NULL : arena;
    }
    stream->fast_arena = stream->wants_fence ? NULL : arena;
    return arena;
}

static void *take(vrk_cache *cache, vrk_arena *arena, size_t size, size_t alignment)
{
    return VRK_LIKELY(alignment <= VRK_BASE_ALIGNMENT)
               ? vrk_take_best_fit(cache, arena, size, 0)
               : vrk_take_best_fit(cache, arena, size, alignment);
}

/* The first steps of vrk_allocate(), so that taking them here changes no placement. */
static void *take_after_polling(vrk_arena *arena, size_t size, size_t alignment)
{
    vrk_cache *cache = arena->stream->cache;
    void *pointer = NULL;
    arena->references++;
    if (arena->stream->wants_fence && vrk_stream_answer(arena->stream) == VRK_OK &&
        !cache->slows_allocations) {
        pointer = take(cache, arena, size, alignment);
    }
    if (!pointer && arena->pending_bytes > 0 &&
        vrk_cache_poll(cache, vrk_search_budget(size)) == VRK_OK && !cache->slows_allocations) {
        pointer = take(cache, arena, size, alignment);
    }
    arena->references--;
    return pointer;
}

void *vrk_allocate_cached(vrk_caller *caller, size_t size, vrk_stream stream, vrk_stream_key key,
                          const vrk_alloc_options *options)
{
    vrk_cache *cache = caller->last_cache;
    if (!cache || size - 1 >= VRK_REQUEST_MAX || options->device >= cache->driver->device_count) {
        return NULL;
    }
    vrk_stream_name name = vrk_name_for(
        caller, stream, key ? key : vrk_identify_on(cache, caller, stream, options->device));
    name.thread = options->flags & VRK_ALLOC_FOR_CONTEXT ? VRK_EVERY_THREAD : name.thread;
    vrk_stream_state *state = vrk_stream_lock_known(cache->allocator, cache, name, options);
    if (!state) {
        return NULL;
    }
    if (state->cache != cache) {
        vrk_caller_remember(caller, cache = state->cache);
    }
    vrk_arena *arena = cache->slows_allocations
                           ? NULL
                           : usual_arena(state, options->pool ? options->pool : caller->pool);
    void *pointer =
        arena && !state->wants_fence ? take(cache, arena, size, options->alignment) : NULL;
    if (!pointer && arena) {
        pointer = take_after_polling(arena, size, options->alignment);
    }
    vrk_cache_unlock(cache);
    return pointer;
}
