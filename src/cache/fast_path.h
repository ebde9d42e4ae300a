/* The fast path: handing out a free block and taking it back. All of it is inline, so that a
 * public call does it in one frame. The slow path uses the same pieces. */
#ifndef VRK_CACHE_FAST_PATH_H
#define VRK_CACHE_FAST_PATH_H

#include "cache/types.h"
#include "heap/sizes.h"

void vrk_notify_of_block(vrk_cache *cache, vrk_cache_event_kind kind, vrk_block *block);

/* Gives the memory of an aliased block, which is now free, back to its own addresses. */
void vrk_alias_give_back(vrk_block *block);

/* A status of our own: nothing has changed, and the call must take the slow path. */
#define VRK_TAKE_SLOW_PATH ((vrk_status)-1)

/* What the functions below go on to. These start with the cache locked, and end with nothing
 * locked. */
void *vrk_allocate_elsewhere(vrk_cache *tried, vrk_caller *caller, vrk_stream_name name,
                             size_t size, const vrk_alloc_options *options);
void *vrk_allocate_after_miss(vrk_stream_state *stream, vrk_caller *caller, size_t size,
                              const vrk_alloc_options *options);
vrk_status vrk_free_elsewhere(vrk_cache *tried, vrk_caller *caller, void *pointer,
                              vrk_free_kind kind, vrk_stream_name named);
vrk_status vrk_free_with_users(vrk_cache *cache, vrk_block *block, vrk_caller *caller,
                               vrk_free_kind kind);
vrk_status vrk_free_after_stream(vrk_cache *cache, vrk_block *block, vrk_caller *caller,
                                 vrk_stream_name name);
vrk_status vrk_free_after_context(vrk_cache *cache, vrk_block *block, vrk_caller *caller);

VRK_INLINE uint64_t vrk_name_hash(vrk_stream_name name)
{
    return name.key + (name.thread << 32);
}

VRK_INLINE vrk_stream_state *vrk_stream_find(const vrk_cache *cache, vrk_stream_name name)
{
    uint64_t hash = vrk_name_hash(name);
    VRK_HASH_EACH (vrk_stream_state, stream, &cache->streams_by_key, hash, by_key) {
        if (VRK_LIKELY(stream->thread == name.thread)) {
            return stream;
        }
    }
    return NULL;
}

/* With no lock held. It gives no key if there is more to know, as in a capture. */
VRK_INLINE vrk_stream_key vrk_identify(const vrk_cache *cache, vrk_caller *caller,
                                       vrk_stream handle)
{
    return atomic_load_explicit(&cache->trusts_registry, memory_order_relaxed)
               ? vrk_identify_by_registry(cache->allocator, caller, handle)
               : cache->driver->ops.identify(cache->driver, handle);
}

VRK_INLINE vrk_stream_key vrk_identify_on(const vrk_cache *cache, vrk_caller *caller,
                                          vrk_stream handle, int device)
{
    return device == VRK_DEVICE_OF_STREAM ||
                   (!vrk_is_default_stream(handle) && !cache->driver->is_simulated)
               ? vrk_identify(cache, caller, handle)
               : cache->driver->ops.identify_on(cache->driver, handle, device);
}

VRK_INLINE vrk_stream_name vrk_name_for(const vrk_caller *caller, vrk_stream handle,
                                        vrk_stream_key key)
{
    return (vrk_stream_name){key, handle == VRK_STREAM_PER_THREAD ? caller->thread : 0};
}

/* Makes the first `size` bytes of a free block live. It needs one spare record. This is for the
 * default pool, and the next for any. */
VRK_INLINE void vrk_hand_out_plainly(vrk_cache *cache, vrk_heap *heap, vrk_block *block,
                                     size_t size, size_t requested, uintptr_t pointer)
{
    vrk_counters *counters = heap->counters;
    vrk_gauges *gauges = heap->gauges;
    VRK_ASSERT(!heap->owner->is_paused);
    VRK_ASSERT_HELD(&cache->lock);
    VRK_ASSERT(block->state == VRK_BLOCK_FREE && block->heap == heap && size <= block->size);
    size_t tail = block->size - size;
    if (tail < heap->smallest_tail) {
        size = block->size;
        tail = 0;
    }
    if (!heap->is_expandable) {
        if (!vrk_block_is_whole(block)) {
            VRK_FALL(counters, gauges, inactive_split_bytes, size);
            if (!tail) {
                VRK_FALL(counters, gauges, inactive_split, 1);
            }
        } else if (tail) {
            VRK_RISE(counters, gauges, inactive_split_bytes, tail);
            VRK_RISE(counters, gauges, inactive_split, 1);
        }
    }
    vrk_heap_take(heap, &cache->block_records, block, size);
    block->state = VRK_BLOCK_LIVE;
    block->flags = heap->block_flags;
    heap->taken_bytes += size;
    block->pointer = pointer;
    block->requested = requested;
    block->uses = NULL;
    vrk_table_add(&cache->live, block);

    VRK_RISE(counters, gauges, allocation, 1);
    VRK_RISE(counters, gauges, allocated_bytes, size);
    VRK_RISE(counters, gauges, requested_bytes, requested);
    if (VRK_UNLIKELY(counters->pending_blocks)) {
        VRK_RISE(counters, gauges, active, 1);
        VRK_RISE(counters, gauges, active_bytes, size);
    }
}

VRK_INLINE void vrk_hand_out(vrk_cache *cache, vrk_heap *heap, vrk_block *block, size_t size,
                             size_t requested, uintptr_t pointer)
{
    vrk_hand_out_plainly(cache, heap, block, size, requested, pointer);
    if (heap->tenant) {
        vrk_gauge_lift(&heap->tenant->allocated, block->size);
    }
}

/* The first half of a free: the program no longer has the block. */
VRK_INLINE void vrk_count_freed(const vrk_block *block)
{
    vrk_counters *counters = block->heap->counters;
    vrk_gauges *gauges = block->heap->gauges;
    size_t size = block->size;
    if (VRK_UNLIKELY(block->heap->tenant)) {
        vrk_gauge_fall(&block->heap->tenant->allocated, size);
    }
    VRK_FALL(counters, gauges, allocation, 1);
    VRK_FALL(counters, gauges, allocated_bytes, size);
}

/* The same for any block. */
VRK_INLINE void vrk_take_from_program(vrk_cache *cache, const vrk_block *block)
{
    VRK_ASSERT(block->state == VRK_BLOCK_LIVE);
    vrk_table_unlink(vrk_table_find(&cache->live, block->pointer), block);
    vrk_count_freed(block);
    if (VRK_UNLIKELY(block->flags & VRK_BLOCK_OVERSIZE)) {
        vrk_gauge_fall(&cache->counters->oversize_allocations, 1);
    }
}

/* The second half: its own stream may have it again. */
VRK_INLINE void vrk_take_back(vrk_cache *cache, vrk_block *block, uint64_t stamp)
{
    vrk_heap *heap = block->heap;
    vrk_counters *counters = heap->counters;
    vrk_gauges *gauges = heap->gauges;
    size_t size = block->size;
    size_t requested = block->requested;
    VRK_ASSERT_HELD(&cache->lock);
    VRK_ASSERT(!block->uses && stamp <= cache->clock);
    heap->taken_bytes -= size;
    VRK_FALL(counters, gauges, requested_bytes, requested);
    if (VRK_UNLIKELY(counters->pending_blocks)) {
        VRK_FALL(counters, gauges, active, 1);
        VRK_FALL(counters, gauges, active_bytes, size);
    }

    int merges;
    const vrk_block *merged = vrk_heap_give(heap, &cache->block_records, block, stamp, &merges);
    if (heap->is_expandable) {
        return;
    }
    if (vrk_block_is_whole(merged)) {
        size_t neighbours = merged->size - size;
        VRK_FALL(counters, gauges, inactive_split_bytes, neighbours);
        VRK_FALL(counters, gauges, inactive_split, (size_t)merges);
        return;
    }
    VRK_RISE(counters, gauges, inactive_split_bytes, size);
    if (merges == 0) {
        VRK_RISE(counters, gauges, inactive_split, 1);
    } else if (merges == 2) {
        VRK_FALL(counters, gauges, inactive_split, 1);
    }
}

/* The same for any block, which was freed at a time that may be past. */
VRK_INLINE void vrk_give_back(vrk_cache *cache, vrk_block *block, uint64_t freed_at)
{
    bool is_aliased = block->flags & VRK_BLOCK_ALIASED;
    vrk_take_back(cache, block, vrk_block_latest_free(block, freed_at));
    if (VRK_UNLIKELY(is_aliased)) {
        vrk_alias_give_back(block);
    }
}

/* Hands out the arena's best fit, if there is nothing unusual about it. `padding` is 0, or an
 * alignment greater than the driver's. */
VRK_INLINE void *vrk_take_best_fit(vrk_cache *cache, vrk_arena *arena, size_t requested,
                                   size_t padding, bool is_plain)
{
    size_t size = VRK_UNLIKELY(cache->rounds_up) ? vrk_block_size_for(requested, &cache->settings)
                                                 : vrk_round_up(requested, VRK_BLOCK_UNIT);
    vrk_heap *heap = &arena->heaps[size + padding > arena->small_max];
    VRK_KEEP(heap);
    vrk_block *block = vrk_heap_best_fit(heap, size + padding);
    if (VRK_UNLIKELY(!block || block->size >= cache->settings.max_split_size ||
                     !cache->block_records.spare)) {
        return NULL;
    }
    uintptr_t pointer = padding ? vrk_round_up(block->address, padding) : block->address;
    size += vrk_round_up(pointer - block->address, VRK_BLOCK_UNIT);
    if (is_plain) {
        vrk_hand_out_plainly(cache, heap, block, size, requested, pointer);
    } else {
        vrk_hand_out(cache, heap, block, size, requested, pointer);
    }
    if (VRK_UNLIKELY(cache->observer.notify)) {
        vrk_notify_of_block(cache, VRK_EVENT_ALLOC, block);
    }
    return (void *)pointer;
}

/* As vrk_allocate_cached(), with the plain options. */
VRK_INLINE void *vrk_allocate_fast(vrk_caller *caller, size_t requested, vrk_stream handle)
{
    vrk_cache *cache = caller->plain_cache;
    if (VRK_UNLIKELY(!cache || requested - 1 >= VRK_REQUEST_MAX)) {
        return vrk_allocate_cached(caller, requested, handle, &vrk_plain_options);
    }
    vrk_stream_key key = vrk_identify(cache, caller, handle);
    vrk_lock_acquire(&cache->lock);
    if (VRK_UNLIKELY(key != cache->fast_key)) {
        vrk_stream_name name = vrk_name_for(caller, handle, key);
        vrk_stream_state *stream = vrk_stream_find(cache, name);
        if (VRK_UNLIKELY(!stream)) {
            return vrk_allocate_elsewhere(cache, caller, name, requested, &vrk_plain_options);
        }
        if (VRK_UNLIKELY(!stream->fast_arenas[0] || cache->slows_allocations)) {
            return vrk_allocate_after_miss(stream, caller, requested, &vrk_plain_options);
        }
        /* Each thread's own stream has the same key. */
        cache->fast_key = name.thread ? VRK_NO_FAST_KEY : key;
        cache->fast_arena = stream->fast_arenas[0];
    }
    void *pointer = vrk_take_best_fit(cache, cache->fast_arena, requested, 0, true);
    if (VRK_UNLIKELY(!pointer)) {
        return vrk_allocate_after_miss(cache->fast_arena->stream, caller, requested,
                                       &vrk_plain_options);
    }
    vrk_lock_release(&cache->lock);
    return pointer;
}

/* As vrk_is_live(), but it looks only where the thread last did. */
VRK_INLINE bool vrk_is_live_nearby(const vrk_caller *caller, const void *pointer)
{
    vrk_cache *cache = caller->last_cache;
    if (VRK_UNLIKELY(!cache || !vrk_lock_try(&cache->lock))) {
        return false;
    }
    bool is_live = vrk_find_live(cache, pointer) != NULL;
    vrk_lock_release(&cache->lock);
    return is_live;
}

/* Whether the rule of order/users.c is sure to find nobody that the block must wait for. */
VRK_INLINE bool vrk_is_plain_free(const vrk_cache *cache, const vrk_caller *caller,
                                  const vrk_block *block)
{
    return VRK_LIKELY(!(block->flags | cache->slows_frees)) ||
           (block->flags == VRK_BLOCK_PER_THREAD && !cache->slows_frees &&
            block->heap->owner->stream->thread == caller->thread && !caller->has_ended);
}

/* Frees the block that `link` holds in a locked cache, and unlocks that. `named` is the stream of
 * VRK_FREE_ON_STREAM. */
VRK_INLINE vrk_status vrk_free_linked(vrk_cache *cache, vrk_caller *caller, vrk_block **link,
                                      vrk_free_kind kind, vrk_stream_name named)
{
    vrk_block *block = *link;
    if (kind == VRK_FREE_SYNC) {
        return vrk_free_after_context(cache, block, caller);
    }
    /* The key alone tells, since a per-thread block's free is plain only on its own thread. */
    if (VRK_UNLIKELY(
            !vrk_is_plain_free(cache, caller, block) ||
            (kind == VRK_FREE_ON_STREAM && block->heap->owner->stream->key != named.key))) {
        return kind == VRK_FREE_ON_STREAM ? vrk_free_after_stream(cache, block, caller, named)
                                          : vrk_free_with_users(cache, block, caller, kind);
    }
    if (VRK_UNLIKELY(cache->observer.notify)) {
        vrk_notify_of_block(cache, VRK_EVENT_FREED, block);
    }
    vrk_table_unlink(link, block);
    vrk_count_freed(block);
    vrk_take_back(cache, block, ++cache->clock);
    vrk_lock_release(&cache->lock);
    return VRK_OK;
}

/* As vrk_deallocate(), unless the API layer must see the call, or there is a capture or a mistake
 * to look into. */
VRK_INLINE vrk_status vrk_deallocate_fast(vrk_caller *caller, void *pointer, vrk_free_kind kind,
                                          vrk_stream handle)
{
    vrk_cache *cache = caller->last_cache;
    if (VRK_UNLIKELY(!cache || (kind == VRK_FREE_ON_STREAM && !pointer))) {
        return VRK_TAKE_SLOW_PATH;
    }
    vrk_stream_name named = {0};
    if (kind == VRK_FREE_ON_STREAM) {
        named = vrk_name_for(caller, handle, vrk_identify(cache, caller, handle));
    }
    vrk_lock_acquire(&cache->lock);
    vrk_block **link = vrk_table_find(&cache->live, (uintptr_t)pointer);
    return VRK_LIKELY(*link) ? vrk_free_linked(cache, caller, link, kind, named)
                             : vrk_free_elsewhere(cache, caller, pointer, kind, named);
}

#endif
