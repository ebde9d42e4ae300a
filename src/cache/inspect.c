/* Copies of blocks and of figures. */
#include "cache/order/order.h"

#include <stdlib.h>

vrk_usage vrk_usage_at_event(const vrk_cache *cache)
{
    VRK_ASSERT_HELD(&cache->lock);
    return (vrk_usage){vrk_gauge_now(&cache->counters->all.allocated_bytes),
                       vrk_cache_reserved(cache)};
}

vrk_activity vrk_read_activity(vrk_cache *cache)
{
    vrk_cache_lock(cache);
    const vrk_gauges *by_size = cache->counters->by_size;
    vrk_activity activity = {vrk_usage_at_event(cache),
                             by_size[0].allocated_bytes.risen + by_size[1].allocated_bytes.risen,
                             cache->clock};
    vrk_cache_unlock(cache);
    return activity;
}

vrk_settings vrk_read_settings(vrk_cache *cache)
{
    vrk_cache_lock(cache);
    vrk_settings settings = cache->settings;
    vrk_cache_unlock(cache);
    return settings;
}

bool vrk_cache_is_stuck(vrk_cache *cache)
{
    if (!vrk_lock_unless_stuck(&cache->lock)) {
        return true;
    }
    vrk_cache_unlock(cache);
    return false;
}

vrk_stats vrk_read_stats(vrk_allocator *allocator, vrk_cache *cache)
{
    vrk_stats stats = {.struct_size = sizeof stats};
    size_t max_split;
    if (cache) {
        vrk_cache_lock(cache);
        vrk_counters_read(cache->counters, &stats);
        max_split = cache->settings.max_split_size;
        vrk_cache_unlock(cache);
    } else {
        vrk_mutex_lock(&allocator->mutex);
        max_split = allocator->settings.max_split_size;
        vrk_mutex_unlock(&allocator->mutex);
    }
    stats.max_split_size = max_split == VRK_UNLIMITED ? -1 : (int64_t)max_split;
    return stats;
}

static void add_up(const vrk_arena *arena, vrk_stream_stats *stats)
{
    stats->reserved_bytes += arena->reserved_bytes;
    stats->cached_bytes += vrk_arena_free_bytes(arena);
}

vrk_status vrk_read_stream_stats(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle,
                                 vrk_stream_stats *stats)
{
    vrk_stream_state *stream;
    VRK_TRY(vrk_stream_enter(allocator, caller, handle, &vrk_plain_options, &stream));
    *stats = (vrk_stream_stats){.struct_size = sizeof *stats};
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        add_up(arena, stats);
    }
    vrk_stream_leave(stream);
    return VRK_OK;
}

vrk_status vrk_list_streams(vrk_cache *cache, vrk_stream_row **rows, size_t *count)
{
    vrk_cache_lock(cache);
    size_t most = cache->arenas_by_owner.count; /* streams that come meanwhile may be left out */
    vrk_cache_unlock(cache);
    *count = 0;
    *rows = calloc(most + 1, sizeof **rows);
    if (!*rows) {
        return vrk_fail_host_memory();
    }
    const vrk_stream_state *last = NULL;
    size_t steps = 0;
    vrk_cache_lock(cache);
    VRK_EACH_ARENA_IN_TURNS (arena, cache, &steps) {
        const vrk_stream_state *stream = arena->stream;
        if (arena->reserved_bytes > 0 && stream != last && *count < most) {
            (*rows)[(*count)++] = (vrk_stream_row){stream->handle,
                                                   vrk_is_capturing_state(stream),
                                                   stream->is_released,
                                                   {.struct_size = sizeof(vrk_stream_stats)}};
            last = stream;
        }
        if (stream == last) {
            add_up(arena, &(*rows)[*count - 1].stats);
        }
    }
    vrk_cache_unlock(cache);
    return VRK_OK;
}

static vrk_block_copy copy_of(const vrk_block *block)
{
    const vrk_arena *arena = block->heap->owner;
    bool is_taken = vrk_block_is_taken(block);
    return (vrk_block_copy){
        .address = block->address,
        .size = block->size,
        .run = block->segment->address,
        .stream = vrk_stream_number(arena->stream),
        .pool = arena->pool,
        .pool_number = vrk_arena_pool_number(arena),
        .is_held_by_graph = vrk_arena_is_held(arena),
        .state = block->state == VRK_BLOCK_LEAVING ? VRK_BLOCK_FREE : (vrk_block_state)block->state,
        .is_large = block->heap->is_large,
        .is_expandable = block->heap->is_expandable,
        .is_paused = arena->is_paused,
        .note = is_taken && arena->stream->cache->observer.keeps_notes ? block->note : 0,
        .pointer = is_taken ? block->pointer : 0,
        .requested = is_taken ? block->requested : 0,
    };
}

vrk_block_view vrk_view_of(const vrk_block *block)
{
    const vrk_stream_state *stream = block->heap->owner->stream;
    VRK_ASSERT_HELD(&stream->cache->lock);
    return (vrk_block_view){.block = copy_of(block),
                            .cache = stream->cache,
                            .context = stream->context,
                            .handle = stream->handle,
                            .segment_address = block->segment->address,
                            .segment_size = block->segment->size,
                            .is_captured = vrk_is_capturing_state(stream),
                            .is_for_context = vrk_is_context_state(stream),
                            .is_held_by_graph = vrk_arena_is_held(block->heap->owner)};
}

/* What is lent is listed at its other address. */
static bool has_memory(const vrk_block *block)
{
    return block && block->state != VRK_BLOCK_VACANT && block->state != VRK_BLOCK_LENT;
}

vrk_status vrk_list_blocks_at_event(const vrk_cache *cache, vrk_block_list *list)
{
    VRK_ASSERT_HELD(&cache->lock);
    /* Every block has a record, so there are no more blocks than that. */
    *list = (vrk_block_list){malloc((cache->block_records.capacity + 1) * sizeof *list->blocks), 0};
    if (!list->blocks) {
        return vrk_fail_host_memory();
    }
    uintptr_t run = 0;
    for (const vrk_block *block = NULL; (block = vrk_cache_next_block(cache, block));) {
        if (has_memory(block)) {
            run = has_memory(block->prev) ? run : block->address;
            list->blocks[list->count] = copy_of(block);
            list->blocks[list->count++].run = run;
        }
    }
    return VRK_OK;
}

vrk_status vrk_list_blocks(vrk_cache *cache, vrk_block_list *list)
{
    vrk_cache_lock(cache);
    vrk_status status = vrk_list_blocks_at_event(cache, list);
    vrk_cache_unlock(cache);
    return status;
}
