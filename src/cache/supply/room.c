/* How much more a cache could give, and how much of its free memory it cannot. */
#include "cache/supply/supply.h"

vrk_context *vrk_cache_context(vrk_cache *cache)
{
    vrk_context *context = cache->driver->ops.known_primary(cache->driver, cache->device);
    vrk_cache_lock(cache);
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->contexts, context_link) {
        if (!context || context->is_lost) {
            context = stream->context;
        }
    }
    vrk_cache_unlock(cache);
    return context && !context->is_lost ? context : NULL;
}

/* What could be taken from the driver once `released` bytes have gone back to it. */
static size_t room_after(const vrk_cache *cache, size_t free_bytes, size_t released)
{
    return vrk_min(vrk_excess(cache->set_limit, vrk_cache_reserved(cache) - released),
                   vrk_excess(free_bytes + released, cache->settings.headroom));
}

vrk_device_memory vrk_read_room(vrk_cache *cache, size_t device_free_bytes)
{
    vrk_device_memory memory = {.struct_size = sizeof memory,
                                .total_bytes = cache->facts.total_bytes};
    vrk_cache_lock(cache);
    size_t held = vrk_graph_held_bytes(cache);
    memory.reserved_bytes = vrk_cache_reserved(cache);
    memory.allocated_bytes = vrk_gauge_now(&cache->counters->all.allocated_bytes);
    size_t not_ours = vrk_excess(memory.total_bytes, memory.reserved_bytes);
    memory.free_bytes = vrk_min(device_free_bytes, not_ours);
    memory.outside_bytes = not_ours - memory.free_bytes;
    memory.room_bytes = room_after(
        cache, memory.free_bytes, vrk_excess(memory.reserved_bytes - memory.allocated_bytes, held));
    vrk_cache_unlock(cache);
    return memory;
}

static size_t releasable_bytes(const vrk_heap *heap, size_t *steps)
{
    size_t bytes = 0;
    for (const vrk_block *block = NULL; (block = vrk_next_releasable(heap, block)); ++*steps) {
        bytes += heap->owner->style->backing->releasable_bytes(block, SIZE_MAX);
    }
    return bytes;
}

/* The largest free block of this heap that a request could be steered to. */
static size_t largest_reusable(const vrk_heap *heap)
{
    size_t largest = vrk_heap_largest_free(heap);
    if (!heap->is_large) {
        return vrk_min(largest, VRK_SMALL_MAX);
    }
    return largest > heap->owner->small_max ? largest : 0;
}

static size_t largest_new_block(const vrk_cache *cache, size_t room)
{
    room &= ~(vrk_max(cache->granule, VRK_SEGMENT_UNIT) - 1);
    /* A block of middling size may insist on a whole large segment. */
    bool is_middling = !cache->policy->shrinks_segments && room < VRK_OWN_SEGMENT_MIN;
    return is_middling ? vrk_min(room, VRK_SMALL_MAX) : room;
}

/* The largest request that rounds up to no more than `block_size`. */
static size_t before_rounding(size_t block_size, const vrk_settings *settings)
{
    size_t fits = 0;
    size_t too_large = vrk_min(block_size, VRK_REQUEST_MAX) + 1;
    while (too_large - fits > 1) {
        size_t middle = fits + (too_large - fits) / 2;
        *(vrk_block_size_for(middle, settings) <= block_size ? &fits : &too_large) = middle;
    }
    return fits;
}

static size_t room_in_pool(const vrk_cache *cache, const vrk_named_pool *pool)
{
    const vrk_tenant *tenant = vrk_tenant_find(cache, pool);
    size_t kept = 0;
    size_t steps = 0;
    if (tenant) {
        VRK_LIST_EACH (vrk_arena, arena, &tenant->arenas, tenant_link) {
            kept += arena->reserved_bytes - (vrk_arena_is_held(arena)
                                                 ? 0
                                                 : releasable_bytes(&arena->heaps[0], &steps) +
                                                       releasable_bytes(&arena->heaps[1], &steps));
        }
    }
    return vrk_excess(pool->limit, kept);
}

static size_t largest_request(const vrk_stream_state *stream, const vrk_named_pool *pool,
                              size_t device_free_bytes)
{
    const vrk_cache *cache = stream->cache;
    const vrk_settings *settings = &cache->settings;
    /* During a capture nothing can be waited for, and the graph has an arena of its own. */
    bool is_capturing = vrk_is_capturing_state(stream);
    const vrk_style *style = cache->usual_style;
    size_t releasable = 0;
    size_t largest = 0;
    size_t steps = 0;
    VRK_EACH_ARENA_IN_TURNS (arena, cache, &steps) {
        if (!is_capturing && !vrk_arena_is_held(arena) && !arena->is_paused) {
            releasable += releasable_bytes(&arena->heaps[0], &steps) +
                          releasable_bytes(&arena->heaps[1], &steps);
        }
    }
    const vrk_arena *own =
        is_capturing || !style->is_cached
            ? NULL
            : vrk_arena_find(stream, pool ? pool->id : VRK_POOL_DEFAULT, style, NULL);
    if (own) {
        largest = vrk_max(largest_reusable(&own->heaps[0]), largest_reusable(&own->heaps[1]));
    }
    releasable = vrk_min(releasable, vrk_cache_reserved(cache));
    size_t room = room_after(cache, device_free_bytes, releasable);
    if (pool && pool->limit != VRK_NO_LIMIT) {
        room = vrk_min(room, room_in_pool(cache, pool));
    }
    size_t request = before_rounding(vrk_max(largest, largest_new_block(cache, room)), settings);
    return vrk_excess(
        request, cache->slow_path_reasons & VRK_SLOW_FOR_DEBUG ? 2 * vrk_guard_size(settings) : 0);
}

vrk_status vrk_read_largest_request(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle,
                                    size_t *bytes)
{
    vrk_stream_state *stream;
    size_t free_bytes;
    vrk_named_pool *pool;
    vrk_pools_take(allocator, caller->pool, &pool); /* one that has been released has lapsed */
    vrk_status status = vrk_stream_enter(allocator, caller, handle, &vrk_plain_options, &stream);
    if (status == VRK_OK) {
        VRK_UNLOCKED(stream->cache, status =, free_bytes, stream->context, &free_bytes);
        *bytes = status == VRK_OK && !(pool && pool->is_paused)
                     ? largest_request(stream, pool, free_bytes)
                     : 0;
        vrk_stream_leave(stream);
    }
    vrk_pools_let_go(pool);
    return status;
}

/* The free bytes that would go back to the driver, but for queued work or a graph. */
static size_t busy_bytes(const vrk_heap *heap)
{
    size_t bytes = 0;
    bool is_held = vrk_arena_is_held(heap->owner);
    for (const vrk_block *block = vrk_next_releasable(heap, NULL); block;
         block = vrk_next_releasable(heap, block)) {
        /* Idle pages that are still here could not be unmapped during a capture. */
        bytes += is_held || heap->is_expandable || !vrk_block_is_idle(block) ? block->size : 0;
    }
    return bytes;
}

void vrk_read_shortage(vrk_cache *cache, vrk_oom_info *info)
{
    vrk_cache_lock(cache);
    size_t busy = 0;
    size_t steps = 0;
    VRK_EACH_ARENA_IN_TURNS (arena, cache, &steps) {
        for (const vrk_heap *heap = arena->heaps; heap < arena->heaps + 2 && !arena->is_paused;
             heap++) {
            busy += busy_bytes(heap);
            info->largest_free_block_bytes =
                vrk_max(info->largest_free_block_bytes, vrk_heap_largest_free(heap));
        }
    }
    info->limit_bytes = cache->limit;
    info->allocated_bytes = vrk_gauge_now(&cache->counters->all.allocated_bytes);
    info->reserved_bytes = vrk_cache_reserved(cache);
    info->cached_bytes = info->reserved_bytes - info->allocated_bytes;
    info->busy_bytes =
        vrk_min(busy + vrk_counters_pending_bytes(cache->counters), info->cached_bytes);
    vrk_cache_unlock(cache);
}
