/* Placement in expandable segments: where to map next, and which pages a free block can give up.
 *
 *   granule  the driver's unit of mapping
 *   page     one physical allocation, of one or more granules, mapped and unmapped whole */
#ifndef VRK_HEAP_PAGES_H
#define VRK_HEAP_PAGES_H

#include "base/size.h"
#include "heap/extent.h"
#include "heap/heap.h"

typedef enum vrk_page_state {
    VRK_PAGE_NONE,
    VRK_PAGE_START,
    VRK_PAGE_REST
} vrk_page_state;

typedef struct vrk_span {
    uintptr_t address;
    size_t size;
} vrk_span;

/* A place where a block fits once the vacancies from `first` up to `end` are mapped. */
typedef struct vrk_map_plan {
    vrk_block *first; /* NULL if no range has room */
    uintptr_t end;
    size_t missing_bytes;
    size_t vacancy_count;
} vrk_map_plan;

/* The plan that needs the least new memory. Of very many vacancies, each call tries the next few.
 */
vrk_map_plan vrk_range_plan_map(vrk_heap *heap, size_t size, size_t granule);

/* The plan that lies lowest, in whole pages. */
vrk_map_plan vrk_range_plan_lowest(const vrk_heap *heap, size_t size, size_t page_size);

/* The plan that frees enough memory just after a block for it to grow to `size`. */
vrk_map_plan vrk_range_plan_growth(const vrk_block *block, size_t size, size_t granule);

/* Notes how an extent that has just been mapped is cut into pages. */
void vrk_extent_mark_pages(vrk_extent extent, size_t page_size, size_t granule);

/* Turns the first `size` bytes of a vacancy into free memory. It needs one spare record. */
void vrk_range_fill(vrk_heap *heap, vrk_slab *records, vrk_block *vacancy, size_t size,
                    size_t page_size, size_t granule);

/* The whole pages within a block, or as few of the last of them as make up `wanted` bytes. */
vrk_span vrk_range_pages_within(const vrk_block *block, size_t wanted, size_t granule);

/* Cuts whole pages out of a free block, as a leaving block. It needs two spare records. */
vrk_block *vrk_range_cut(vrk_heap *heap, vrk_slab *records, vrk_block *block, vrk_span pages);

/* The first `size` bytes of a block that starts on a granule. */
vrk_extent vrk_range_extent(const vrk_block *block, size_t size, size_t granule);

/* The first run of whole pages that begins within `within`, up to the first page that reaches its
 * end or makes up `most` bytes. Its size is 0 if there is none. */
vrk_extent vrk_range_next_run(const vrk_segment *range, vrk_span within, size_t most,
                              size_t granule);

/* Visits each such run. */
#define VRK_EACH_RUN(run, range, span, most, granule)                                        \
    for (vrk_extent run = vrk_range_next_run(range, span, most, granule); run.size;          \
         run = vrk_range_next_run(range, vrk_span_after(span, run.address + run.size), most, \
                                  granule))

static inline vrk_span vrk_span_after(vrk_span span, uintptr_t from)
{
    return (vrk_span){from, vrk_excess(span.address + span.size, from)};
}

static inline vrk_span vrk_span_of(const vrk_segment *range)
{
    return (vrk_span){range->address, range->size};
}

static inline vrk_span vrk_overlap(vrk_span a, vrk_span b)
{
    uintptr_t start = vrk_max(a.address, b.address);
    return (vrk_span){start, vrk_excess(vrk_min(a.address + a.size, b.address + b.size), start)};
}

/* Turns a leaving block into a vacancy, and gives the vacancy that it has become part of. */
vrk_block *vrk_range_vacate(vrk_heap *heap, vrk_slab *records, vrk_block *block, size_t granule);

#endif
