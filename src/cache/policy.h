/* The three tables of choices. The rest of the cache asks these, and never which one is in force.
 *
 *   backing  how memory is had from the driver: supply/segments.c, supply/pages.c
 *   style    how an arena's blocks are cut from a backing: supply/styles.c
 *   policy   what the setting `compat` decides: supply/pressure.c, supply/pytorch.c */
#ifndef VRK_CACHE_POLICY_H
#define VRK_CACHE_POLICY_H

#include "config/settings.h"
#include "heap/block.h"

typedef struct vrk_search vrk_search;

/* All but `releasable_bytes` need the growth mutex, and all but that and `take_out` unlock. */
typedef struct vrk_backing {
    bool is_expandable;
    /* Finds the search a block in new memory. The second may be thrifty where the first is wise.
     * VRK_ERROR_NOT_SUPPORTED means that only a fixed segment can serve. */
    vrk_status (*grow)(vrk_search *search);
    vrk_status (*grow_least)(vrk_search *search);
    /* How much of a free block could go back to the driver. It may stop counting at `wanted`. */
    size_t (*releasable_bytes)(const vrk_block *block, size_t wanted);
    /* Takes that part out of the heap, as a leaving block. NULL for want of host memory. */
    vrk_block *(*take_out)(vrk_block *block, size_t wanted);
    void (*release)(vrk_block *leaving);
} vrk_backing;

typedef struct vrk_style {
    const vrk_backing *backing;
    size_t own_segment_unit; /* if not 0, each block is a whole segment, of a multiple of this */
    bool is_cached;          /* if not, a block goes back to the driver when it is freed */
    bool has_own_arena;      /* each block has a range to itself, whose free pages soon go back */
    bool is_exportable;
    bool packs_segments; /* small blocks share a segment of a standard size */
    bool (*suits)(const vrk_search *search, const vrk_block *best_fit);
} vrk_style;

typedef struct vrk_policy {
    bool polls_first;          /* before every allocation, and not only after a miss */
    bool shares_memory;        /* streams borrow marked blocks, and adopt idle segments */
    bool reuses_own_oversize;  /* a request may split the very segment that it would get anew */
    bool honours_one_division; /* roundup_power2_divisions:1 rounds to a power of two */
    bool keeps_ratio;          /* it heeds max_reserved_ratio */
    bool shrinks_segments;     /* under pressure a segment may be smaller than the standard one */
    /* A range grows by whole pages, of a large segment each for large blocks, and in its lowest gap
     * that will do. */
    bool maps_whole_pages;
    /* Garbage collection comes before the growth that would pass the threshold, needs no limit to
     * be set, takes pages too, and stops at the threshold. */
    bool collects_exactly;
    /* These unlock. The first makes garbage idle. The second follows a growth that failed. */
    vrk_status (*wait_for_garbage)(vrk_search *search);
    vrk_status (*relieve_pressure)(vrk_search *search);
} vrk_policy;

#endif
