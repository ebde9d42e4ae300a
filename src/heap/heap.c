#include "heap/heap.h"

#include "heap/sizes.h"

/* Not NULL, which every segment's last block has as its next. */
static const vrk_block no_frontier;

void vrk_heap_init(vrk_heap *heap, bool is_large, bool is_expandable)
{
    heap->is_large = is_large;
    heap->is_expandable = is_expandable;
    heap->smallest_tail = is_large && !is_expandable ? VRK_SMALL_MAX + 1 : VRK_BLOCK_UNIT;
    heap->frontier = &no_frontier;
    vrk_list_init(&heap->segments);
    vrk_list_init(&heap->vacancies);
    vrk_list_init(&heap->range_ends);
    vrk_bins_init(&heap->bins, is_large ? VRK_REQUEST_MAX : VRK_SEGMENT_UNIT);
}

void vrk_heap_destroy(vrk_heap *heap)
{
    vrk_bins_destroy(&heap->bins);
}

void vrk_heap_drop_frontier(vrk_heap *heap)
{
    heap->frontier = &no_frontier;
    if (heap->top) {
        vrk_bins_insert(&heap->bins, heap->top);
        heap->top = NULL;
    }
}

void vrk_heap_find_frontier(vrk_heap *heap)
{
    VRK_LIST_EACH (vrk_block, vacancy, &heap->range_ends, link) {
        if (vacancy->size > heap->frontier->size) {
            heap->frontier = vacancy;
        }
    }
    if (vrk_block_is(heap->frontier->prev, VRK_BLOCK_FREE)) {
        vrk_heap_unfile(heap, heap->frontier->prev);
        heap->top = heap->frontier->prev;
    }
}

static void attach(vrk_heap *heap, vrk_segment *segment)
{
    vrk_heap_drop_frontier(heap);
    vrk_list_append(&heap->segments, &segment->link);
    for (vrk_block *block = segment->first; block; block = block->next) {
        block->heap = heap;
        if (block->state == VRK_BLOCK_VACANT) {
            vrk_heap_list_vacancy(heap, block);
        } else {
            vrk_bins_insert(&heap->bins, block);
        }
    }
    vrk_heap_find_frontier(heap);
}

static void detach(vrk_heap *heap, vrk_segment *segment)
{
    vrk_heap_drop_frontier(heap);
    vrk_list_remove(&segment->link);
    for (vrk_block *block = segment->first; block; block = block->next) {
        if (block->state == VRK_BLOCK_VACANT) {
            vrk_list_remove(&block->link);
        } else if (block->state == VRK_BLOCK_FREE) {
            vrk_heap_unfile(heap, block);
        }
    }
    vrk_heap_find_frontier(heap);
}

vrk_block *vrk_heap_add_segment(vrk_heap *heap, vrk_slab *records, vrk_segment *segment,
                                uint64_t rank)
{
    segment->first = vrk_slab_take(records);
    *segment->first = (vrk_block){
        .address = segment->address,
        .size = segment->size,
        .rank = rank,
        .segment = segment,
        .state = segment->granules ? VRK_BLOCK_VACANT : VRK_BLOCK_FREE,
    };
    attach(heap, segment);
    return segment->first;
}

void vrk_heap_remove_segment(vrk_heap *heap, vrk_slab *records, vrk_segment *segment)
{
    detach(heap, segment);
    for (vrk_block *block = segment->first, *next; block; block = next) {
        next = block->next;
        vrk_slab_give(records, block);
    }
}

void vrk_heap_move_segment(vrk_heap *from, vrk_heap *to, vrk_segment *segment)
{
    detach(from, segment);
    attach(to, segment);
}

vrk_block *vrk_heap_next_fit(const vrk_heap *heap, const vrk_block *block, size_t size)
{
    if (block == heap->top) {
        return NULL;
    }
    vrk_block *latest = heap->latest;
    vrk_block *next = block == latest ? vrk_bins_first_after(&heap->bins, block)
                                      : vrk_bins_next(&heap->bins, block);
    if (latest && vrk_block_precedes(block, latest) &&
        (!next || vrk_block_precedes(latest, next))) {
        return latest;
    }
    return next || !heap->top || heap->top->size < size ? next : heap->top;
}

size_t vrk_heap_largest_free(const vrk_heap *heap)
{
    size_t unbinned =
        vrk_max(heap->latest ? heap->latest->size : 0, heap->top ? heap->top->size : 0);
    return vrk_max(vrk_bins_largest(&heap->bins), unbinned);
}

static const char *audit_block(const vrk_heap *heap, const vrk_segment *segment,
                               const vrk_block *block)
{
    const vrk_block *next = block->next;
    if (block->heap != heap || block->segment != segment) {
        return "a block names the wrong heap or segment";
    }
    if (block->size == 0 || block->size % VRK_BLOCK_UNIT != 0) {
        return "a block has an impossible size";
    }
    if (vrk_block_end(block) != (next ? next->address : segment->address + segment->size)) {
        return "blocks do not tile their segment";
    }
    if (next && (next->prev != block || next->rank != block->rank + block->size)) {
        return "neighbours disagree";
    }
    bool merges = block->state == VRK_BLOCK_FREE || block->state == VRK_BLOCK_VACANT;
    if (merges && vrk_block_is(next, block->state)) {
        return "neighbours were not merged";
    }
    if ((block == heap->top) != (block->state == VRK_BLOCK_FREE && next == heap->frontier)) {
        return "the top is not the free block before the frontier";
    }
    return NULL;
}

const char *vrk_heap_audit(const vrk_heap *heap)
{
    size_t binned = 0;
    size_t vacant = 0;
    VRK_LIST_EACH (vrk_segment, segment, &heap->segments, link) {
        if (segment->first->prev || segment->first->address != segment->address) {
            return "a segment has lost its first block";
        }
        for (const vrk_block *block = segment->first; block; block = block->next) {
            const char *flaw = audit_block(heap, segment, block);
            if (flaw) {
                return flaw;
            }
            binned += block->state == VRK_BLOCK_FREE && block != heap->top && block != heap->latest;
            vacant += block->state == VRK_BLOCK_VACANT;
        }
    }
    VRK_LIST_EACH (vrk_block, vacancy, &heap->vacancies, link) {
        vacant -= vacancy->next != NULL;
    }
    VRK_LIST_EACH (vrk_block, vacancy, &heap->range_ends, link) {
        vacant -= vacancy->next == NULL;
    }
    if (vacant != 0) {
        return "the list of vacancies is wrong";
    }
    return vrk_bins_audit(&heap->bins) == binned ? NULL : "the bins do not hold the free blocks";
}
