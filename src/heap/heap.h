/* A heap: best fit, split and merge. Calls that may split need one spare record in the slab. */
#ifndef VRK_HEAP_HEAP_H
#define VRK_HEAP_HEAP_H

#include "base/slab.h"
#include "heap/bins.h"

struct vrk_heap {
    /* These are the owner's, kept here to spare its fast path some loads. */
    struct vrk_arena *owner;
    struct vrk_counters *counters;
    struct vrk_gauges *gauges;
    struct vrk_tenant *tenant;
    size_t taken_bytes;  /* in live and pending blocks */
    uint8_t block_flags; /* that its blocks start with */

    bool is_large;
    bool is_expandable;
    size_t smallest_tail; /* a shorter one is handed out with its block */
    vrk_list segments;
    vrk_list vacancies;  /* those with a block after them */
    vrk_list range_ends; /* the other vacancies */
    /* The vacant end of a range, and the free block before it. That block stays out of the bins
     * and is chosen last, so placement does not depend on how much happens to be mapped, and a
     * load that repeats needs no more the second time. */
    const vrk_block *frontier;
    vrk_block *top;
    /* The free block made last stays out of the bins too, though it is chosen in its due order.
     * The next call usually takes it or merges with it, and so the bins are never touched. */
    vrk_block *latest;
    vrk_bins bins;
};

/* The heap must be zeroed, and at its end have no segment. */
void vrk_heap_init(vrk_heap *heap, bool is_large, bool is_expandable);
void vrk_heap_destroy(vrk_heap *heap);

/* Adds a segment whose address, size and granules are set, as one free or vacant block. */
vrk_block *vrk_heap_add_segment(vrk_heap *heap, vrk_slab *records, vrk_segment *segment,
                                uint64_t rank);

/* Takes out a segment, whatever is in it, and recycles the records of its blocks. */
void vrk_heap_remove_segment(vrk_heap *heap, vrk_slab *records, vrk_segment *segment);

/* Moves a segment that has only free and vacant blocks. */
void vrk_heap_move_segment(vrk_heap *from, vrk_heap *to, vrk_segment *segment);

/* Around any change to vacancies, which may move the frontier. */
void vrk_heap_drop_frontier(vrk_heap *heap);
void vrk_heap_find_frontier(vrk_heap *heap);

static inline void vrk_heap_list_vacancy(vrk_heap *heap, vrk_block *vacancy)
{
    vacancy->state = VRK_BLOCK_VACANT;
    vrk_list_append(vacancy->next ? &heap->vacancies : &heap->range_ends, &vacancy->link);
}

/* Free blocks of at least `size` bytes from the best fit on, with the top last. */
VRK_INLINE vrk_block *vrk_heap_best_fit(const vrk_heap *heap, size_t size)
{
    vrk_block *block = vrk_bins_best_fit(&heap->bins, size);
    vrk_block *latest = heap->latest;
    if (latest && latest->size >= size && (!block || vrk_block_precedes(latest, block))) {
        return latest;
    }
    if (block) {
        return block;
    }
    return heap->top && heap->top->size >= size ? heap->top : NULL;
}

vrk_block *vrk_heap_next_fit(const vrk_heap *heap, const vrk_block *block, size_t size);

size_t vrk_heap_largest_free(const vrk_heap *heap);

/* Describes the first flaw in the heap, or gives NULL. */
const char *vrk_heap_audit(const vrk_heap *heap);

VRK_INLINE void vrk_heap_file(vrk_heap *heap, vrk_block *block)
{
    block->state = VRK_BLOCK_FREE;
    if (block->next == heap->frontier) {
        heap->top = block;
        return;
    }
    if (heap->latest) {
        vrk_bins_insert(&heap->bins, heap->latest);
    }
    heap->latest = block;
}

VRK_INLINE void vrk_heap_unfile(vrk_heap *heap, vrk_block *block)
{
    if (block == heap->latest) {
        heap->latest = NULL;
    } else if (block == heap->top) {
        heap->top = NULL;
    } else {
        vrk_bins_remove(&heap->bins, block);
    }
}

/* Cuts a block that is not filed at `size` bytes, and gives the rest, with no state yet. */
VRK_INLINE vrk_block *vrk_block_split(vrk_slab *records, vrk_block *block, size_t size)
{
    vrk_block *rest = vrk_slab_take(records);
    rest->address = block->address + size;
    rest->size = block->size - size;
    rest->rank = block->rank + size;
    rest->segment = block->segment;
    rest->heap = block->heap;
    rest->prev = block;
    rest->next = block->next;
    if (rest->next) {
        rest->next->prev = rest;
    }
    block->next = rest;
    block->size = size;
    return rest;
}

/* Extends a block over the one after it. Neither is filed. */
VRK_INLINE void vrk_block_absorb_next(vrk_slab *records, vrk_block *block)
{
    vrk_block *absorbed = block->next;
    block->size += absorbed->size;
    block->next = absorbed->next;
    if (block->next) {
        block->next->prev = block;
    }
    vrk_slab_give(records, absorbed);
}

/* Takes a free block out of the heap, and leaves all but its first `size` bytes behind. */
VRK_INLINE void vrk_heap_take(vrk_heap *heap, vrk_slab *records, vrk_block *block, size_t size)
{
    vrk_heap_unfile(heap, block);
    if (size < block->size) {
        vrk_block *rest = vrk_block_split(records, block, size);
        rest->freed_at = block->freed_at;
        vrk_heap_file(heap, rest);
    }
}

/* The latest of `stamp` and the freed_at of the block's free neighbours. */
static inline uint64_t vrk_block_latest_free(const vrk_block *block, uint64_t stamp)
{
    if (vrk_block_is(block->prev, VRK_BLOCK_FREE) && block->prev->freed_at > stamp) {
        stamp = block->prev->freed_at;
    }
    if (vrk_block_is(block->next, VRK_BLOCK_FREE) && block->next->freed_at > stamp) {
        stamp = block->next->freed_at;
    }
    return stamp;
}

/* Frees a block and merges it with its free neighbours, whose number goes in `*merges`.
 * `now` is no earlier than their freed_at. */
VRK_INLINE vrk_block *vrk_heap_give(vrk_heap *heap, vrk_slab *records, vrk_block *block,
                                    uint64_t now, int *merges)
{
    *merges = 0;
    if (vrk_block_is(block->next, VRK_BLOCK_FREE)) {
        vrk_heap_unfile(heap, block->next);
        vrk_block_absorb_next(records, block);
        ++*merges;
    }
    if (vrk_block_is(block->prev, VRK_BLOCK_FREE)) {
        block = block->prev;
        vrk_heap_unfile(heap, block);
        vrk_block_absorb_next(records, block);
        ++*merges;
    }
    block->freed_at = now;
    vrk_heap_file(heap, block);
    return block;
}

#endif
