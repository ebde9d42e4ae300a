#include "cache/restore.h"

#include "cache/fast_path.h"
#include "cache/supply/supply.h"

static vrk_status restore_in(vrk_allocator *allocator, vrk_caller *caller, vrk_stream stream,
                             vrk_named_pool *pool, size_t size, vrk_restoring *restoring)
{
    vrk_stream_state *state;
    VRK_TRY(vrk_stream_enter(allocator, caller, stream, &vrk_plain_options, &state));
    vrk_search search = {.cache = state->cache, .stream = state, .size = size};
    search.arena = vrk_arena_for(state, pool, &vrk_fixed_style);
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

vrk_status vrk_restore_segment(vrk_allocator *allocator, vrk_caller *caller, vrk_stream stream,
                               vrk_pool pool, size_t size, vrk_restoring *restoring)
{
    vrk_named_pool *named;
    restoring->rest = NULL;
    VRK_TRY(vrk_pools_take(allocator, pool, &named));
    vrk_status status = restore_in(allocator, caller, stream, named, size, restoring);
    vrk_pools_let_go(named);
    return status;
}

/* A graph goes only once its work is done. */
static void make_idle(vrk_cache *cache, const vrk_named_pool *pool)
{
    vrk_cache_lock(cache);
    VRK_EACH_HEAP (heap, cache) {
        for (vrk_block *block =
                 heap->owner->pool == pool->id ? vrk_heap_best_fit(heap, VRK_BLOCK_UNIT) : NULL;
             block; block = vrk_heap_next_fit(heap, block, VRK_BLOCK_UNIT)) {
            block->freed_at = 0;
        }
    }
    vrk_cache_unlock(cache);
}

vrk_status vrk_restore_hold(vrk_allocator *allocator, vrk_pool pool, bool is_held)
{
    vrk_named_pool *named;
    VRK_TRY(vrk_pools_take(allocator, pool, &named));
    named->stands_for_graph = is_held;
    for (vrk_cache *cache = is_held ? NULL : allocator->caches; cache; cache = cache->next) {
        make_idle(cache, named);
    }
    vrk_pools_let_go(named);
    return VRK_OK;
}

void vrk_restore_rank(vrk_cache *cache, uint64_t rank)
{
    VRK_ASSERT_HELD(&cache->growth);
    vrk_cache_lock(cache);
    cache->next_rank = rank;
    vrk_cache_unlock(cache);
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
        vrk_count_freed(hole);
        vrk_take_back(cache, hole, ++cache->clock);
        vrk_counters_reset_peaks(cache->counters);
    }
    restoring->rest = block->next;
    vrk_cache_unlock(cache);
    return (void *)address;
}
