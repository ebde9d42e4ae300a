#include "heap/pages.h"

#include "base/size.h"

enum {
    MOST_VACANCIES_TRIED = 256
};

static vrk_granule *granule_at(const vrk_segment *range, uintptr_t address, size_t granule)
{
    return &range->granules[(address - range->address) / granule];
}

/* It maps up to a multiple of `unit` from the start of the range. */
static vrk_map_plan plan_at(vrk_block *vacancy, size_t size, size_t unit)
{
    const vrk_block *start = vrk_block_is(vacancy->prev, VRK_BLOCK_FREE) ? vacancy->prev : vacancy;
    const vrk_segment *range = vacancy->segment;
    size_t units = (start->address - range->address + size + unit - 1) / unit;
    vrk_map_plan plan = {.first = vacancy,
                         .end = range->address + vrk_min(units * unit, range->size)};
    for (const vrk_block *block = vacancy; block; block = block->next) {
        if (block->state == VRK_BLOCK_VACANT) {
            plan.missing_bytes += vrk_min(vrk_excess(plan.end, block->address), block->size);
            plan.vacancy_count++;
        } else if (block->state != VRK_BLOCK_FREE) {
            break;
        }
        if (vrk_block_end(block) >= start->address + size) {
            plan.end = vrk_min(plan.end, vrk_block_end(block));
            return plan;
        }
    }
    return (vrk_map_plan){0};
}

static vrk_map_plan better(vrk_map_plan best, vrk_map_plan plan)
{
    bool is_better =
        plan.first &&
        (!best.first || plan.missing_bytes < best.missing_bytes ||
         (plan.missing_bytes == best.missing_bytes && plan.first->rank < best.first->rank));
    return is_better ? plan : best;
}

vrk_map_plan vrk_range_plan_map(vrk_heap *heap, size_t size, size_t granule)
{
    vrk_map_plan best = {0};
    size_t budget = MOST_VACANCIES_TRIED;
    VRK_LIST_EACH (vrk_block, end, &heap->range_ends, link) {
        best = better(best, plan_at(end, size, granule));
    }
    VRK_LIST_ROTATE (vrk_block, vacancy, &heap->vacancies, link, budget) {
        best = better(best, plan_at(vacancy, size, granule));
    }
    return best;
}

vrk_map_plan vrk_range_plan_lowest(const vrk_heap *heap, size_t size, size_t page_size)
{
    const vrk_list *const lists[] = {&heap->vacancies, &heap->range_ends};
    vrk_map_plan best = {0};
    for (size_t i = 0; i < VRK_COUNT(lists); i++) {
        VRK_LIST_EACH (vrk_block, vacancy, lists[i], link) {
            vrk_map_plan plan = !best.first || vacancy->rank < best.first->rank
                                    ? plan_at(vacancy, size, page_size)
                                    : best;
            best = plan.first ? plan : best;
        }
    }
    return best;
}

vrk_map_plan vrk_range_plan_growth(const vrk_block *block, size_t size, size_t granule)
{
    vrk_block *vacancy =
        vrk_block_is(block->next, VRK_BLOCK_FREE) ? block->next->next : block->next;
    return vrk_block_is(vacancy, VRK_BLOCK_VACANT) ? plan_at(vacancy, size - block->size, granule)
                                                   : (vrk_map_plan){0};
}

void vrk_extent_mark_pages(vrk_extent extent, size_t page_size, size_t granule)
{
    for (size_t offset = 0; offset < extent.size; offset += granule) {
        extent.granules++->state = offset % page_size == 0 ? VRK_PAGE_START : VRK_PAGE_REST;
    }
}

void vrk_range_fill(vrk_heap *heap, vrk_slab *records, vrk_block *vacancy, size_t size,
                    size_t page_size, size_t granule)
{
    vrk_extent_mark_pages(vrk_range_extent(vacancy, size, granule), page_size, granule);
    vrk_heap_drop_frontier(heap);
    vrk_list_remove(&vacancy->link);
    if (size < vacancy->size) {
        vrk_heap_list_vacancy(heap, vrk_block_split(records, vacancy, size));
    }
    int merges;
    vrk_heap_give(heap, records, vacancy, vrk_block_latest_free(vacancy, 0), &merges);
    vrk_heap_find_frontier(heap);
}

static bool is_page_edge(const vrk_segment *range, uintptr_t address, size_t granule)
{
    return address == range->address + range->size ||
           granule_at(range, address, granule)->state != VRK_PAGE_REST;
}

vrk_span vrk_range_pages_within(const vrk_block *block, size_t wanted, size_t granule)
{
    const vrk_segment *range = block->segment;
    uintptr_t lowest = vrk_round_up(block->address, granule);
    uintptr_t end = vrk_block_end(block) & ~(granule - 1);
    while (end > lowest && !is_page_edge(range, end, granule)) {
        end -= granule;
    }
    uintptr_t start = end;
    for (uintptr_t at = end; at > lowest && end - start < wanted;) {
        at -= granule;
        start = is_page_edge(range, at, granule) ? at : start;
    }
    return (vrk_span){start, end - start};
}

vrk_block *vrk_range_cut(vrk_heap *heap, vrk_slab *records, vrk_block *block, vrk_span pages)
{
    vrk_heap_take(heap, records, block, pages.address + pages.size - block->address);
    vrk_block *cut = block;
    if (pages.address > block->address) {
        cut = vrk_block_split(records, block, pages.address - block->address);
        cut->freed_at = block->freed_at;
        vrk_heap_file(heap, block);
    }
    cut->state = VRK_BLOCK_LEAVING;
    return cut;
}

vrk_extent vrk_range_extent(const vrk_block *block, size_t size, size_t granule)
{
    return (vrk_extent){block->address, size, granule_at(block->segment, block->address, granule)};
}

vrk_extent vrk_range_next_run(const vrk_segment *range, vrk_span within, size_t most,
                              size_t granule)
{
    uintptr_t limit = within.address + within.size;
    uintptr_t from = within.address;
    while (from < limit && granule_at(range, from, granule)->state != VRK_PAGE_START) {
        from += granule;
    }
    uintptr_t end = from;
    while (end < limit && end - from < most &&
           granule_at(range, end, granule)->state == VRK_PAGE_START) {
        do {
            end += granule;
        } while (!is_page_edge(range, end, granule));
    }
    return (vrk_extent){from, end - from, granule_at(range, from, granule)};
}

vrk_block *vrk_range_vacate(vrk_heap *heap, vrk_slab *records, vrk_block *block, size_t granule)
{
    vrk_granule *granules = granule_at(block->segment, block->address, granule);
    for (size_t i = 0; i < block->size / granule; i++) {
        granules[i].state = VRK_PAGE_NONE;
    }
    vrk_heap_drop_frontier(heap);
    if (vrk_block_is(block->next, VRK_BLOCK_VACANT)) {
        vrk_list_remove(&block->next->link);
        vrk_block_absorb_next(records, block);
    }
    if (vrk_block_is(block->prev, VRK_BLOCK_VACANT)) {
        block = block->prev;
        vrk_list_remove(&block->link);
        vrk_block_absorb_next(records, block);
    }
    vrk_heap_list_vacancy(heap, block);
    vrk_heap_find_frontier(heap);
    return block;
}
