/* Between the fast path and the slow: frees for which the rule of order/users.c has a short answer.
 * No capture is open in any of them. One that finds more to do leaves the block live, and works
 * through the rule in full. All start with the cache locked, and end with nothing locked. */
#include "cache/order/fences.h"

/* Small host-visible blocks share a fence, until there is this much of them or a request misses. */
#define FENCE_STRIDE (256 * VRK_KIB)

static vrk_status finish(vrk_cache *cache, vrk_status status)
{
    vrk_cache_unlock(cache);
    return status;
}

/* A free on a stream is a plain one with `named`. */
VRK_NOINLINE static vrk_status free_in_full(vrk_cache *cache, vrk_block *block, vrk_caller *caller,
                                            vrk_free_kind kind, vrk_stream_state *named)
{
    vrk_freeing f = {
        .cache = cache, .caller = caller, .request.kind = kind, .block = block, .named = named};
    return finish(cache, cache->slows_frees || block->flags & VRK_BLOCK_BEING_FREED
                             ? VRK_TAKE_SLOW_PATH
                             : vrk_free_block(&f));
}

/* The block's only use is by a stream whose handle is good. False if the block is still live. */
VRK_INLINE bool put_behind_fence(vrk_cache *cache, vrk_block *block, bool verifies)
{
    vrk_use *use = block->uses;
    vrk_stream_state *stream = use->stream;
    if (stream->is_released || stream->is_stale || stream->thread || cache->driver->fault_code) {
        return false;
    }
    vrk_fence *fence;
    vrk_block_take_in_hand(cache, block);
    vrk_status status = vrk_fence_record(cache, stream, verifies, &fence);
    vrk_block_let_go(cache, block);
    /* The fence's stamp was taken during this free, so it serves as the time of the free. */
    if (status != VRK_OK || vrk_stream_proven(stream) >= fence->stamp) {
        return false;
    }
    use->until = fence->stamp;
    vrk_use_start_waiting(use);
    vrk_block_make_pending(cache, block, use->until);
    return true;
}

/* The block has no use yet, and must wait for `stream`, which is `named` or else registered. */
VRK_NOINLINE static vrk_status free_behind(vrk_cache *cache, vrk_block *block, vrk_caller *caller,
                                           vrk_stream_state *stream, vrk_stream_state *named)
{
    if (vrk_use_insert(cache, block, &block->uses, stream, NULL) &&
        put_behind_fence(cache, block, false)) {
        return finish(cache, VRK_OK);
    }
    return free_in_full(cache, block, caller, VRK_FREE_PLAIN, named);
}

static bool is_recorded_once(const vrk_block *block)
{
    const vrk_use *use = block->uses;
    return block->flags == VRK_BLOCK_HAS_USES && use && use->is_recorded && !use->next;
}

VRK_NOINLINE static vrk_status free_recorded(vrk_cache *cache, vrk_block *block, vrk_caller *caller)
{
    bool verifies = !block->uses->stream->is_registered && vrk_is_alone(caller);
    return put_behind_fence(cache, block, verifies)
               ? finish(cache, VRK_OK)
               : free_in_full(cache, block, caller, VRK_FREE_PLAIN, NULL);
}

/* The host may write to such a block at once, so it waits for its own stream. */
static bool is_only_host_visible(const vrk_cache *cache, const vrk_block *block)
{
    const vrk_arena *arena = block->heap->owner;
    return block->flags == VRK_BLOCK_UNORDERED && vrk_cache_is_host_visible(cache) &&
           arena->stream->kind == VRK_PLAIN_STATE && arena->style->is_cached;
}

/* Its own stream's handle may not be used now, so the fence is left to the next call that names it.
 */
VRK_NOINLINE static vrk_status free_before_fence(vrk_cache *cache, vrk_block *block,
                                                 vrk_caller *caller, vrk_free_kind kind)
{
    vrk_stream_state *own = block->heap->owner->stream;
    vrk_use *use;
    if (own->is_released || (own->thread && own->thread != caller->thread) ||
        !(use = vrk_use_insert(cache, block, &block->uses, own, NULL))) {
        return free_in_full(cache, block, caller, kind, NULL);
    }
    use->until = ++cache->clock;
    own->wants_fence = true;
    vrk_use_await_proof(use);
    vrk_block_make_pending(cache, block, use->until);
    if (block->size >= FENCE_STRIDE || own->unfenced_bytes >= VRK_SEGMENT_UNIT + FENCE_STRIDE) {
        vrk_stream_close_fast_path(own);
    }
    return finish(cache, VRK_OK);
}

vrk_status vrk_free_with_users(vrk_cache *cache, vrk_block *block, vrk_caller *caller,
                               vrk_free_kind kind)
{
    if (!cache->slows_frees && kind == VRK_FREE_PLAIN && is_recorded_once(block)) {
        return free_recorded(cache, block, caller);
    }
    if (!cache->slows_frees && is_only_host_visible(cache, block)) {
        vrk_stream_state *own = block->heap->owner->stream;
        if (!own->is_registered) {
            return free_before_fence(cache, block, caller, kind);
        }
        if (kind == VRK_FREE_PLAIN) {
            return free_behind(cache, block, caller, own, NULL);
        }
    }
    return free_in_full(cache, block, caller, kind, NULL);
}

vrk_status vrk_free_after_stream(vrk_cache *cache, vrk_block *block, vrk_caller *caller,
                                 vrk_stream_name name)
{
    vrk_stream_state *named = vrk_stream_find(cache, name);
    if (!named || named->is_released || cache->slows_frees) {
        return finish(cache, VRK_TAKE_SLOW_PATH);
    }
    bool is_own = named == block->heap->owner->stream;
    if (is_own && is_recorded_once(block)) {
        return free_recorded(cache, block, caller);
    }
    return !block->flags || (is_own && is_only_host_visible(cache, block))
               ? free_behind(cache, block, caller, named, named)
               : free_in_full(cache, block, caller, VRK_FREE_PLAIN, named);
}

/* As a block of vrk_malloc_sync() is, or a pinned one. */
static bool is_only_unordered(const vrk_block *block)
{
    const vrk_arena *arena = block->heap->owner;
    return block->flags == VRK_BLOCK_UNORDERED && arena->style->is_cached &&
           !arena->style->has_own_arena;
}

vrk_status vrk_free_after_context(vrk_cache *cache, vrk_block *block, vrk_caller *caller)
{
    if (VRK_LIKELY(!cache->slows_frees && (!block->flags || is_only_unordered(block)))) {
        vrk_stream_state *whole = block->heap->owner->stream->whole;
        uint64_t now = ++cache->clock;
        vrk_block_take_in_hand(cache, block);
        vrk_status status = vrk_await_context(cache, whole->context);
        vrk_block_let_go(cache, block);
        if (VRK_LIKELY(status == VRK_OK)) {
            vrk_context_prove(whole, now);
            vrk_block_free_at_once(cache, block, now);
            return finish(cache, VRK_OK);
        }
    }
    return free_in_full(cache, block, caller, VRK_FREE_SYNC, NULL);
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
