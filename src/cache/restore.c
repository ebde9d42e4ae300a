#include "cache/restore.h"

#include "cache/fast_path.h"
#include "cache/supply/supply.h"

vrk_status vrk_restore_segment(vrk_allocator *allocator, vrk_caller *caller, vrk_stream stream,
                               size_t size, vrk_restoring *restoring)
{
    vrk_stream_state *state;
    restoring->rest = NULL;
    VRK_TRY(vrk_stream_enter(allocator, caller, stream, &vrk_plain_options, &state));
    vrk_search search = {.cache = state->cache, .stream = state, .size = size};
    search.arena = vrk_arena_for(state, NULL, &vrk_fixed_style);
    vrk_status status = search.arena ? VRK_OK : vrk_fail_host_memory();
    if (search.arena) {
        search.heap = &search.arena->heaps[size > VRK_SEGMENT_UNIT];
        search.arena->references++;
        vrk_cache_begin_growth(search.cache);
        status = vrk_grow_segment(&search, size);
        vrk_cache_end_growth(search.cache);
        search.arena->references--;
        restoring->rest = search.found;
    }
    vrk_stream_leave(state);
    return status;
}

void *vrk_restore_block(vrk_restoring *restoring, size_t offset, size_t requested)
{
    vrk_block *block = restoring->rest;
    if (!block || requested - 1 >= block->size || offset > block->segment->size ||
        offset % VRK_BLOCK_UNIT != 0) {
        return NULL;
    }
    vrk_heap *heap = block->heap;
    vrk_cache *cache = vrk_cache_of(block);
    uintptr_t address = block->segment->address + offset;
    size_t size = vrk_round_up(requested, VRK_BLOCK_UNIT);
    if (address < block->address || address + size > vrk_block_end(block) ||
        heap->is_large != (size > VRK_SMALL_MAX)) {
        return NULL;
    }
    vrk_cache_lock(cache);
    if (!vrk_cache_reserve_blocks(cache, 2)) {
        vrk_cache_unlock(cache);
        return NULL;
    }
    /* A hole is made as a program would make it, which keeps every statistic right. */
    vrk_block *hole = address > block->address ? block : NULL;
    if (hole) {
        vrk_hand_out(cache, heap, hole, address - hole->address, 0, hole->address);
        block = hole->next;
    }
    vrk_hand_out(cache, heap, block, size, requested, address);
    if (hole) {
        vrk_table_unlink(vrk_table_find(&cache->live, hole->address), hole);
        vrk_count_freed(cache, hole);
        vrk_take_back(cache, hole, ++cache->clock);
        vrk_counters_reset_peaks(cache->counters);
    }
    restoring->rest = block->next;
    vrk_cache_unlock(cache);
    return (void *)address;
}
