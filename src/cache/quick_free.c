/* Between the fast path and the slow: frees for which the rule of order/users.c has a short answer.
 * No capture is open in any of them. Each gives false, with the block still live, if it finds more
 * to do, and the rule is then worked through in full. */
#include "cache/order/order.h"

/* Small host-visible blocks share a fence, until there is this much of them or a request misses. */
#define FENCE_STRIDE (256 * VRK_KIB)

/* The host may write to the block at once, so it waits for its own stream. */
static bool free_host_visible(vrk_cache *cache, const vrk_caller *caller, vrk_block *block)
{
    const vrk_arena *arena = block->heap->owner;
    vrk_stream_state *own = arena->stream;
    vrk_use *use;
    if (own->kind != VRK_PLAIN_STATE || !arena->style->is_cached || own->is_registered ||
        own->is_released || (own->thread && own->thread != caller->thread) ||
        !(use = vrk_use_insert(cache, block, &block->uses, own, NULL))) {
        return false;
    }
    use->until = ++cache->clock;
    own->wants_fence = true;
    vrk_use_await_proof(use);
    vrk_block_make_pending(cache, block, use->until);
    if (block->size >= FENCE_STRIDE || own->unfenced_bytes >= VRK_SEGMENT_UNIT + FENCE_STRIDE) {
        vrk_stream_close_fast_path(own);
    }
    return true;
}

/* The block's only use is by a stream whose handle is good. */
static bool free_after_fence(vrk_cache *cache, vrk_use *use, bool verifies)
{
    vrk_block *block = use->block;
    vrk_stream_state *stream = use->stream;
    if (stream->is_released || stream->is_stale || stream->thread || cache->driver->fault_code) {
        return false;
    }
    uint64_t now = ++cache->clock;
    block->flags |= VRK_BLOCK_BEING_FREED;
    cache->calls_in_hand++;
    vrk_status status = vrk_fence_record(stream, verifies, NULL);
    cache->calls_in_hand--;
    block->flags &= (uint8_t)~VRK_BLOCK_BEING_FREED;
    if (status != VRK_OK || vrk_stream_proven(stream) >= now) {
        return false;
    }
    use->until = now;
    vrk_use_start_waiting(use);
    vrk_block_make_pending(cache, block, now);
    return true;
}

static bool free_after_synchronizing(vrk_cache *cache, vrk_block *block)
{
    const vrk_arena *arena = block->heap->owner;
    if (vrk_is_capturing_state(arena->stream) || !arena->style->is_cached ||
        arena->style->has_own_arena) {
        return false;
    }
    uint64_t now = ++cache->clock;
    block->flags |= VRK_BLOCK_BEING_FREED;
    cache->calls_in_hand++;
    vrk_status status = vrk_synchronize(cache, arena->stream->context);
    cache->calls_in_hand--;
    block->flags &= (uint8_t)~VRK_BLOCK_BEING_FREED;
    if (status == VRK_OK) {
        vrk_block_free_at_once(block, now);
    }
    return status == VRK_OK;
}

VRK_INLINE bool free_quickly(vrk_cache *cache, const vrk_caller *caller, vrk_block *block,
                             vrk_free_kind kind, vrk_stream_state *named)
{
    vrk_use *use = block->uses;
    if (kind == VRK_FREE_SYNC) {
        return !use && free_after_synchronizing(cache, block);
    }
    if (block->flags == VRK_BLOCK_UNORDERED) {
        return !named && vrk_cache_is_host_visible(cache) &&
               free_host_visible(cache, caller, block);
    }
    if (block->flags == 0 && named &&
        (use = vrk_use_insert(cache, block, &block->uses, named, NULL))) {
        use->is_recorded = true;
        return free_after_fence(cache, use, false);
    }
    return block->flags == VRK_BLOCK_HAS_USES && kind == VRK_FREE_PLAIN && use &&
           use->is_recorded && !use->next &&
           free_after_fence(cache, use, !use->stream->is_registered && vrk_is_alone(caller));
}

VRK_NOINLINE static vrk_status free_in_full(vrk_block *block, vrk_caller *caller,
                                            vrk_free_kind kind, vrk_stream_state *named)
{
    vrk_freeing f = {.cache = vrk_cache_of(block),
                     .caller = caller,
                     .request.kind = kind,
                     .block = block,
                     .named = named};
    return f.cache->slows_frees ? VRK_TAKE_SLOW_PATH : vrk_free_block(&f);
}

vrk_status vrk_free_with_users(vrk_cache *cache, vrk_block *block, vrk_caller *caller,
                               vrk_free_kind kind, vrk_stream_name name)
{
    vrk_stream_state *named = kind == VRK_FREE_ON_STREAM ? vrk_stream_find(cache, name) : NULL;
    vrk_status status = VRK_TAKE_SLOW_PATH;
    if (!cache->slows_frees && !(block->flags & VRK_BLOCK_BEING_FREED) &&
        (kind != VRK_FREE_ON_STREAM || (named && !named->is_released))) {
        status = free_quickly(cache, caller, block, kind, named)
                     ? VRK_OK
                     : free_in_full(block, caller, kind, named);
    }
    vrk_cache_unlock(cache);
    return status;
}

vrk_status vrk_free_elsewhere(vrk_cache *tried, vrk_caller *caller, void *pointer,
                              vrk_free_kind kind, vrk_stream_name named)
{
    vrk_cache_unlock(tried);
    for (vrk_cache *cache = pointer ? tried->allocator->caches : NULL; cache; cache = cache->next) {
        if (cache == tried) {
            continue;
        }
        vrk_cache_lock(cache);
        vrk_block **link = vrk_table_find(&cache->live, (uintptr_t)pointer);
        if (*link) {
            caller->last_cache = cache;
            return vrk_free_linked(cache, caller, link, kind, named);
        }
        vrk_cache_unlock(cache);
    }
    return VRK_TAKE_SLOW_PATH;
}
