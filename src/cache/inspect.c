#include "cache/inspect.h"

#include <stdlib.h>

vrk_block *vrk_cache_next_block(const vrk_cache *cache, const vrk_block *block)
{
    if (block && block->next) {
        return block->next;
    }
    const vrk_heap *heap = block ? block->heap : NULL;
    const vrk_segment *segment =
        block ? VRK_LIST_AFTER(&heap->segments, &block->segment->link, vrk_segment, link) : NULL;
    while (!segment && (heap = vrk_cache_next_heap(cache, heap))) {
        segment = VRK_LIST_AFTER(&heap->segments, &heap->segments, vrk_segment, link);
    }
    return segment ? segment->first : NULL;
}

vrk_block_copy vrk_copy_block(const vrk_block *block, bool has_notes)
{
    const vrk_arena *arena = block->heap->owner;
    bool is_taken = vrk_block_is_taken(block);
    return (vrk_block_copy){
        .address = block->address,
        .size = block->size,
        .run = block->segment->address,
        .stream = vrk_stream_number(arena->stream->handle, arena->stream->thread),
        .pool = arena->pool,
        .state = block->state == VRK_BLOCK_LEAVING ? VRK_BLOCK_FREE : (vrk_block_state)block->state,
        .is_large = block->heap->is_large,
        .is_expandable = block->heap->is_expandable,
        .note = is_taken && has_notes ? block->note : 0,
        .pointer = is_taken ? block->pointer : 0,
        .requested = is_taken ? block->requested : 0,
    };
}

static bool has_memory(const vrk_block *block)
{
    return block && block->state != VRK_BLOCK_VACANT;
}

vrk_status vrk_take_census(const vrk_cache *cache, bool has_notes, vrk_block_list *census)
{
    /* Every block has a record, so there are no more blocks than that. */
    *census =
        (vrk_block_list){malloc((cache->block_records.capacity + 1) * sizeof *census->blocks), 0};
    if (!census->blocks) {
        return vrk_fail_host_memory();
    }
    uintptr_t run = 0;
    for (const vrk_block *block = NULL; (block = vrk_cache_next_block(cache, block));) {
        if (has_memory(block)) {
            run = has_memory(block->prev) ? run : block->address;
            census->blocks[census->count] = vrk_copy_block(block, has_notes);
            census->blocks[census->count++].run = run;
        }
    }
    return VRK_OK;
}
