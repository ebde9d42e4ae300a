/* The end of a context, whether the program tells of it or we find out. */
#include "cache/supply/supply.h"

void vrk_cache_tidy(vrk_cache *cache)
{
    vrk_streams_prune(cache);
    vrk_cache_drop_spare_events(cache);
    vrk_streams_prune(cache); /* a context's state can go only after its events */
}

/* The first block at or after `block` that the program has, or that waits for someone. */
static vrk_block *first_taken(vrk_block *block)
{
    while (block && !vrk_block_is_taken(block)) {
        block = block->next;
    }
    return block;
}

static void evict_blocks(vrk_heap *heap)
{
    VRK_LIST_EACH (vrk_segment, segment, &heap->segments, link) {
        for (vrk_block *block = first_taken(segment->first), *next; block; block = next) {
            next = first_taken(block->next);
            bool is_live = block->state == VRK_BLOCK_LIVE;
            for (vrk_use *use = block->uses, *later; use; use = later) {
                later = use->next;
                vrk_use_end(use);
            }
            if (is_live) {
                vrk_block_retire(block, 0);
            }
        }
    }
}

void vrk_cache_drop_context(vrk_cache *cache, vrk_context *context)
{
    for (unsigned round = 0; cache->calls_in_hand > 0; round++) {
        vrk_cache_pause(cache, round);
    }
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        if (context && stream->context != context) {
            continue;
        }
        vrk_stream_make_stale(stream);
        stream->is_released = true;
        stream->is_dropped = true;
        vrk_stream_prove(stream, VRK_END_OF_TIME);
        vrk_stream_drop_fences(stream);
        VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
            vrk_arena_drop_holds(arena, true);
            evict_blocks(&arena->heaps[0]);
            evict_blocks(&arena->heaps[1]);
        }
    }
    vrk_reclaim(cache, (vrk_reclaim_rule){.only_context = context, .takes_all = true});
    vrk_cache_tidy(cache);
}

static vrk_context *find_lost_context(const vrk_cache *cache)
{
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->contexts, context_link) {
        if (!stream->is_dropped && atomic_load(&stream->context->is_lost)) {
            return stream->context;
        }
    }
    return NULL;
}

void vrk_cache_prune(vrk_cache *cache)
{
    /* This comes before any growth, as the driver may give out the same addresses again. */
    for (vrk_context *lost; (lost = find_lost_context(cache));) {
        vrk_wait_for_guests(cache, lost);
        vrk_cache_drop_context(cache, lost);
    }
}

/* A stale block in one cache could otherwise pass for a new one, at its address, in another. */
void vrk_drop_lost_contexts(vrk_allocator *allocator)
{
    unsigned lost = allocator->driver->contexts_lost;
    if (lost == allocator->contexts_dropped) {
        return;
    }
    for (vrk_cache *cache = allocator->caches; cache; cache = cache->next) {
        vrk_cache_lock(cache);
        vrk_cache_begin_growth(cache);
        vrk_cache_prune(cache);
        vrk_cache_end_growth(cache);
        vrk_cache_unlock(cache);
    }
    vrk_registry_remove_context(allocator, NULL);
    allocator->contexts_dropped = lost;
}

static vrk_status end_context(vrk_allocator *allocator, vrk_context *context)
{
    vrk_cache *home;
    VRK_TRY(vrk_allocator_cache(allocator, context->device, VRK_MEMORY_DEVICE, &home));
    vrk_cache_lock(home);
    vrk_status status = vrk_synchronize(home, context);
    vrk_cache_unlock(home);
    /* After a fault nothing runs any more, and a reset is just what a program would try next. */
    if (status != VRK_OK && status != VRK_ERROR_CONTEXT_LOST && !vrk_is_fatal(status)) {
        return status;
    }
    VRK_EACH_CACHE (cache, allocator) {
        vrk_cache_lock(cache);
        status = vrk_wait_for_guests(cache, context);
        vrk_cache_unlock(cache);
        VRK_TRY(status);
    }
    vrk_registry_remove_context(allocator, context);
    VRK_EACH_CACHE (cache, allocator) {
        vrk_cache_lock(cache);
        vrk_cache_begin_growth(cache);
        vrk_cache_drop_context(cache, context);
        /* Peer access ends with either context. */
        cache->peers &= !context->is_primary               ? UINT64_MAX
                        : cache->device == context->device ? 0
                                                           : ~((uint64_t)1 << context->device);
        vrk_cache_end_growth(cache);
        vrk_cache_retry_releases(cache);
        vrk_cache_unlock(cache);
    }
    allocator->driver->ops.forget(allocator->driver, context);
    return VRK_OK;
}

vrk_status vrk_end_primary_context(vrk_allocator *allocator, int device)
{
    vrk_context *context = allocator->driver->ops.known_primary(allocator->driver, device);
    return context ? end_context(allocator, context) : VRK_OK;
}

vrk_status vrk_end_current_context(vrk_allocator *allocator)
{
    vrk_driver *driver = allocator->driver;
    vrk_stream_facts facts;
    if (driver->ops.identify(driver, NULL) == VRK_NO_STREAM_KEY) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "this thread has no current context to release");
    }
    VRK_TRY(driver->ops.resolve(driver, NULL, VRK_DEVICE_OF_STREAM, &facts));
    return end_context(allocator, facts.context);
}
