/* What the counters and the observer are told as blocks and memory come and go. */
#include "cache/fast_path.h"
#include "cache/order/order.h"

bool vrk_cache_reserve_blocks(vrk_cache *cache, size_t count)
{
    size_t capacity = cache->block_records.capacity;
    if (!vrk_slab_reserve(&cache->block_records, count)) {
        return false;
    }
    if (cache->block_records.capacity != capacity) {
        /* A table that cannot grow is only slower. */
        vrk_table_expect(&cache->live, cache->block_records.capacity);
    }
    return true;
}

VRK_INLINE void notify(vrk_cache *cache, const vrk_arena *arena, vrk_cache_event event)
{
    event.cache = cache;
    event.device = cache->kind == VRK_MEMORY_DEVICE ? cache->device : VRK_NO_DEVICE;
    event.counters = cache->counters;
    event.stream = vrk_stream_number(arena->stream);
    event.pool = vrk_arena_pool_number(arena);
    event.is_captured = vrk_is_capturing_state(arena->stream);
    cache->observer.notify(&event, cache->observer.user_data);
}

void vrk_notify_of_block(vrk_cache *cache, vrk_cache_event_kind kind, vrk_block *block)
{
    VRK_ASSERT_HELD(&cache->lock);
    if (cache->observer.notify && !(block->flags & VRK_BLOCK_CUT_OFF)) {
        notify(
            cache, block->heap->owner,
            (vrk_cache_event){
                .kind = kind, .address = block->pointer, .size = block->requested, .block = block});
    }
}

void vrk_notify_of_gone_graphs(vrk_cache *cache)
{
    if (!cache->observer.notify || !cache->has_had_graphs) {
        return;
    }
    VRK_LIST_EACH (vrk_arena, arena, &cache->donors, donor_link) {
        if (arena->graph_holds && !vrk_arena_is_held(arena)) {
            vrk_arena_drop_holds(arena, false);
            notify(cache, arena, (vrk_cache_event){.kind = VRK_EVENT_GRAPHS_GONE});
        }
    }
}

void vrk_note_reserved(vrk_heap *heap, vrk_cache_event_kind kind, uintptr_t address, size_t size)
{
    vrk_arena *arena = heap->owner;
    vrk_cache *cache = arena->stream->cache;
    VRK_ASSERT_HELD(&cache->growth);
    vrk_counters *counters = heap->counters;
    vrk_gauges *gauges = heap->gauges;
    size_t segments = !heap->is_expandable;
    size_t oversize = segments && size >= cache->settings.max_split_size;
    if (kind == VRK_EVENT_SEGMENT_ALLOC || kind == VRK_EVENT_SEGMENT_MAP) {
        vrk_arena_set_reserved(arena, arena->reserved_bytes + size);
        counters->num_device_alloc++;
        VRK_RISE(counters, gauges, reserved_bytes, size);
        VRK_RISE(counters, gauges, segment, segments);
        vrk_gauge_rise(&counters->oversize_segments, oversize);
    } else {
        vrk_arena_set_reserved(arena, arena->reserved_bytes - size);
        counters->num_device_free++;
        VRK_FALL(counters, gauges, reserved_bytes, size);
        VRK_FALL(counters, gauges, segment, segments);
        vrk_gauge_fall(&counters->oversize_segments, oversize);
    }
    if (cache->observer.notify) {
        notify(cache, arena, (vrk_cache_event){.kind = kind, .address = address, .size = size});
    }
}
