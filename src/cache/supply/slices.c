/* A range of a paused pool keeps its blocks and its map of pages, with nothing behind them. It is
 * cut into slices, each with its own copy on the host. So one slice is copied while the next is
 * pinned, or on the way back mapped. */
#include "cache/supply/supply.h"
#include "heap/pages.h"

#include <stdlib.h>

#define SLICE_SIZE (256 * VRK_MIB)

typedef struct vrk_slice {
    struct vrk_slice *next;
    vrk_span span;
    uintptr_t host; /* the pieces, end to end; 0 until they are saved */
    size_t host_size;
    size_t piece_count;
    vrk_span pieces[];
} vrk_slice;

static vrk_arena *arena_of(const vrk_segment *range)
{
    return range->first->heap->owner;
}

/* Graphs that share a pool may leave results for each other in memory that is free. */
static bool has_contents(const vrk_block *block)
{
    if (block->state != VRK_BLOCK_FREE) {
        return vrk_block_is_taken(block);
    }
    size_t graphs = 0;
    for (const vrk_use *hold = block->heap->owner->graph_holds; hold && graphs < 2;
         hold = hold->next) {
        graphs += !hold->graph->is_gone;
    }
    return graphs > 1;
}

/* Counts the pieces of the span that must be kept, and lists them in `slice` if that is given. */
static size_t find_pieces(const vrk_block *block, vrk_span span, vrk_slice *slice)
{
    size_t count = 0;
    uintptr_t end = 0;
    for (; block && block->address < span.address + span.size; block = block->next) {
        vrk_span piece = vrk_overlap((vrk_span){block->address, block->size}, span);
        if (!has_contents(block)) {
            continue;
        }
        count += piece.address != end;
        if (slice) {
            vrk_span *last = &slice->pieces[count - 1];
            last->address = last->size ? last->address : piece.address;
            last->size += piece.size;
            slice->host_size += piece.size;
        }
        end = piece.address + piece.size;
    }
    return count;
}

vrk_status vrk_slices_plan(vrk_segment *range, bool keeps_contents, size_t *host_bytes)
{
    vrk_arena *arena = arena_of(range);
    vrk_cache *cache = arena->stream->cache;
    const vrk_block *block = keeps_contents ? range->first : NULL;
    vrk_slice **last = &range->slices;
    VRK_EACH_RUN (run, range, vrk_span_of(range), SLICE_SIZE, cache->granule) {
        vrk_span span = {run.address, run.size};
        while (block && vrk_block_end(block) <= span.address) {
            block = block->next;
        }
        vrk_slice *slice = calloc(1, sizeof *slice + find_pieces(block, span, NULL) * sizeof span);
        if (!slice) {
            return vrk_fail_host_memory();
        }
        slice->span = span;
        slice->piece_count = find_pieces(block, span, slice);
        *host_bytes += slice->host_size;
        arena->tenant->host_bytes += slice->host_size;
        cache->allocator->paused_host_bytes += slice->host_size;
        *last = slice;
        last = &slice->next;
    }
    return VRK_OK;
}

/* Starts to copy what the slice keeps of `within`. The cache is not locked. */
static vrk_status start_copies(const vrk_arena *arena, const vrk_slice *slice, vrk_span within,
                               bool to_host, vrk_copier **copier)
{
    vrk_driver *driver = arena->stream->cache->driver;
    uintptr_t host = slice->host;
    for (size_t i = 0; i < slice->piece_count; host += slice->pieces[i++].size) {
        vrk_span part = vrk_overlap(slice->pieces[i], within);
        vrk_copy copy = {part.address, host + (part.address - slice->pieces[i].address), part.size,
                         to_host};
        VRK_TRY(part.size ? driver->ops.start_copy(driver, arena->stream->context, copier, copy)
                          : VRK_OK);
    }
    return VRK_OK;
}

static vrk_status finish_copies(const vrk_arena *arena, vrk_copier *copier, vrk_status status)
{
    vrk_status finished;
    VRK_UNLOCKED(arena->stream->cache, finished =, finish_copies, arena->stream->context, copier);
    return status == VRK_OK ? finished : status;
}

vrk_status vrk_slices_save(vrk_segment *range)
{
    const vrk_arena *arena = arena_of(range);
    vrk_cache *cache = arena->stream->cache;
    vrk_copier *copier = NULL;
    vrk_status status = VRK_OK;
    vrk_cache_unlock(cache);
    for (vrk_slice *slice = range->slices; slice && status == VRK_OK; slice = slice->next) {
        uintptr_t host = 0;
        status = slice->host_size
                     ? cache->driver->ops.allocate(cache->driver, arena->stream->context,
                                                   VRK_MEMORY_PINNED, slice->host_size, &host)
                     : VRK_OK;
        slice->host = status == VRK_OK ? host : 0;
        /* Another thread may have freed and released some of it since the plan. */
        VRK_EACH_RUN (run, range, slice->span, SIZE_MAX, cache->granule) {
            if (status == VRK_OK) {
                status =
                    start_copies(arena, slice, (vrk_span){run.address, run.size}, true, &copier);
            }
        }
    }
    vrk_cache_lock(cache);
    return finish_copies(arena, copier, status);
}

/* Pages that have been freed and released since the pause are no longer in any run. */
void vrk_slices_unmap(vrk_segment *range)
{
    const vrk_arena *arena = arena_of(range);
    vrk_cache *cache = arena->stream->cache;
    for (const vrk_slice *slice = range->slices; slice; slice = slice->next) {
        VRK_EACH_RUN (run, range, slice->span, SIZE_MAX, cache->granule) {
            if (run.granules->has_handle) {
                VRK_UNLOCKED(cache, , unmap, arena->stream->context, run, true);
            }
        }
    }
}

static vrk_status restore_slice(const vrk_segment *range, const vrk_slice *slice,
                                vrk_copier **copier)
{
    const vrk_arena *arena = arena_of(range);
    vrk_cache *cache = arena->stream->cache;
    vrk_mapping mapping = vrk_mapping_for(cache, true);
    VRK_EACH_RUN (run, range, slice->span, SIZE_MAX, cache->granule) {
        vrk_status status;
        VRK_UNLOCKED(cache, status =, map, arena->stream->context, run, &mapping);
        VRK_TRY(status);
        vrk_extent_mark_pages(run, mapping.page_size, cache->granule);
        vrk_cache_unlock(cache);
        status = start_copies(arena, slice, (vrk_span){run.address, run.size}, false, copier);
        vrk_cache_lock(cache);
        VRK_TRY(status);
    }
    return VRK_OK;
}

vrk_status vrk_slices_restore(vrk_segment *range)
{
    vrk_copier *copier = NULL;
    vrk_status status = VRK_OK;
    for (const vrk_slice *slice = range->slices; slice && status == VRK_OK; slice = slice->next) {
        status = restore_slice(range, slice, &copier);
    }
    return finish_copies(arena_of(range), copier, status);
}

void vrk_slices_drop(vrk_segment *range, bool only_empty)
{
    vrk_arena *arena = arena_of(range);
    vrk_cache *cache = arena->stream->cache;
    for (vrk_slice **place = &range->slices, *slice; (slice = *place);) {
        if (only_empty && vrk_range_next_run(range, slice->span, 1, cache->granule).size > 0) {
            place = &slice->next;
            continue;
        }
        *place = slice->next;
        arena->tenant->host_bytes -= slice->host_size;
        cache->allocator->paused_host_bytes -= slice->host_size;
        if (slice->host) {
            VRK_UNLOCKED(cache, , release, arena->stream->context, VRK_MEMORY_PINNED, slice->host,
                         slice->host_size);
        }
        free(slice);
    }
}
