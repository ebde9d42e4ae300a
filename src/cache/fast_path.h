/* The fast path: handing out a free block and taking it back. All of it is inline, so that a
 * public call does it in one frame. The slow path uses the same pieces. */
#ifndef VRK_CACHE_FAST_PATH_H
#define VRK_CACHE_FAST_PATH_H

#include "cache/types.h"
#include "heap/sizes.h"

void vrk_notify_of_block(const vrk_cache *cache, vrk_cache_event_kind kind, vrk_block *block);

VRK_INLINE vrk_stream_state **vrk_stream_bucket(vrk_cache *cache, vrk_stream_key key)
{
    return &cache->stream_buckets[vrk_scatter(key) >> (64 - VRK_STREAM_BUCKET_BITS)];
}

VRK_INLINE vrk_stream_state *vrk_stream_in_bucket(vrk_stream_state *stream, vrk_stream_key key,
                                                  uint64_t thread)
{
    while (stream &&
           VRK_UNLIKELY(stream->key != key || (stream->thread && stream->thread != thread))) {
        stream = stream->next_in_bucket;
    }
    return stream;
}

VRK_INLINE vrk_gauges *vrk_gauges_of(vrk_counters *counters, const vrk_heap *heap)
{
    vrk_gauges *gauges = &counters->by_size[heap->is_large];
    VRK_KEEP(gauges);
    return gauges;
}

/* Makes the first `size` bytes of a free block live. It needs one spare record. */
VRK_INLINE void vrk_hand_out(vrk_cache *cache, vrk_heap *heap, vrk_block *block, size_t size,
                             size_t requested, uintptr_t pointer)
{
    vrk_counters *counters = cache->counters;
    vrk_gauges *gauges = vrk_gauges_of(counters, heap);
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
            VRK_FALL(counters, gauges, inactive_split, tail == 0);
        } else if (tail) {
            VRK_RISE(counters, gauges, inactive_split_bytes, tail);
            VRK_RISE(counters, gauges, inactive_split, 1);
        }
    }
    vrk_heap_take(heap, &cache->block_records, block, size);
    block->state = VRK_BLOCK_LIVE;
    block->flags = 0;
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

/* The first half of a free: the program no longer has the block. */
VRK_INLINE void vrk_count_freed(vrk_cache *cache, const vrk_block *block)
{
    vrk_gauges *gauges = vrk_gauges_of(cache->counters, block->heap);
    size_t size = block->size;
    VRK_FALL(cache->counters, gauges, allocation, 1);
    VRK_FALL(cache->counters, gauges, allocated_bytes, size);
}

/* The second half: its own stream may have it again. */
VRK_INLINE void vrk_take_back(vrk_cache *cache, vrk_block *block, uint64_t stamp)
{
    vrk_heap *heap = block->heap;
    vrk_counters *counters = cache->counters;
    vrk_gauges *gauges = vrk_gauges_of(counters, heap);
    size_t size = block->size;
    size_t requested = block->requested;
    VRK_ASSERT_HELD(&cache->lock);
    VRK_ASSERT(!block->uses && stamp <= cache->clock);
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
    } else {
        VRK_FALL(counters, gauges, inactive_split, (size_t)merges - 1);
    }
}

/* Gives NULL, having changed nothing, if the request needs vrk_allocate(). */
VRK_INLINE void *vrk_allocate_fast(const vrk_caller *caller, size_t requested, vrk_stream handle)
{
    vrk_cache *cache = caller->cache;
    if (VRK_UNLIKELY(!cache || requested - 1 >= VRK_REQUEST_MAX)) {
        return NULL;
    }
    vrk_stream_key key = cache->driver->ops.identify(cache->driver, handle);
    void *pointer = NULL;
    vrk_lock_acquire(&cache->lock);
    vrk_stream_state *stream =
        vrk_stream_in_bucket(*vrk_stream_bucket(cache, key), key, caller->thread);
    if (VRK_LIKELY(stream && stream->fast_arena && cache->block_records.spare)) {
        size_t size = VRK_UNLIKELY(cache->rounds_up)
                          ? vrk_block_size_for(requested, &cache->settings)
                          : vrk_round_up(requested, VRK_BLOCK_UNIT);
        vrk_heap *heap = &stream->fast_arena->heaps[size > VRK_SMALL_MAX];
        VRK_KEEP(heap);
        vrk_block *block = vrk_heap_best_fit(heap, size);
        if (VRK_LIKELY(block && block->size < cache->settings.max_split_size)) {
            pointer = (void *)block->address;
            vrk_hand_out(cache, heap, block, size, requested, block->address);
            if (VRK_UNLIKELY(cache->observer.notify)) {
                vrk_notify_of_block(cache, VRK_EVENT_ALLOC, block);
            }
        }
    }
    vrk_lock_release(&cache->lock);
    return pointer;
}

/* Gives false, having changed nothing, if the pointer needs vrk_deallocate(). */
VRK_INLINE bool vrk_deallocate_fast(const vrk_caller *caller, void *pointer)
{
    vrk_cache *cache = caller->cache;
    if (VRK_UNLIKELY(!cache)) {
        return false;
    }
    vrk_lock_acquire(&cache->lock);
    vrk_block **link = vrk_table_find(&cache->live, (uintptr_t)pointer);
    vrk_block *block = *link;
    bool is_plain = block && !block->flags && block->heap->owner->frees_fast;
    if (VRK_LIKELY(is_plain)) {
        if (VRK_UNLIKELY(cache->observer.notify)) {
            vrk_notify_of_block(cache, VRK_EVENT_FREED, block);
        }
        vrk_table_unlink(link, block);
        vrk_count_freed(cache, block);
        vrk_take_back(cache, block, ++cache->clock);
    }
    vrk_lock_release(&cache->lock);
    return is_plain;
}

#endif
