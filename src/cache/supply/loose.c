/* A resizable or exportable block has an arena to itself. No other block can use what it gives up,
 * so those pages go back to the driver as soon as a call finds them idle. */
#include "cache/supply/supply.h"

void vrk_arena_loosen(vrk_arena *arena)
{
    vrk_stream_state *stream = arena->stream;
    if (vrk_list_is_empty(&arena->loose_link)) {
        vrk_list_insert_after(&stream->cache->loose, &arena->loose_link);
    }
    if (!arena->takes_back_idle) {
        vrk_stream_want_fence(stream);
    }
}

static void release_idle(vrk_arena *arena)
{
    vrk_cache *cache = arena->stream->cache;
    vrk_heap *heap = &arena->heaps[1];
    const vrk_block *block = vrk_next_releasable(heap, NULL);
    if (!block && arena->pending_bytes == 0) {
        vrk_list_remove(&arena->loose_link);
    } else if (block && vrk_block_is_idle(block) && !vrk_arena_is_held(arena)) {
        arena->references++;
        vrk_cache_begin_growth(cache);
        vrk_reclaim(cache, (vrk_reclaim_rule){.only_heap = heap, .takes_all = true});
        vrk_cache_end_growth(cache);
        arena->references--;
    } else if (block && !vrk_block_is_idle(block) && arena->stream->fence_count == 0) {
        vrk_stream_want_fence(arena->stream);
    }
}

void vrk_release_loose(vrk_cache *cache)
{
    size_t budget = vrk_search_budget(0);
    if (vrk_list_is_empty(&cache->loose) || vrk_cache_poll(cache, budget) != VRK_OK) {
        return;
    }
    for (; budget > 0 && !vrk_list_is_empty(&cache->loose); budget--) {
        release_idle(VRK_CONTAINER(vrk_list_rotate(&cache->loose), vrk_arena, loose_link));
    }
}
