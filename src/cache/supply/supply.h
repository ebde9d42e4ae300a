/* Getting memory and giving it back. Whether that is safe is always asked of order/. */
#ifndef VRK_CACHE_SUPPLY_SUPPLY_H
#define VRK_CACHE_SUPPLY_SUPPLY_H

#include "cache/order/order.h"

/* One allocation on its way. */
struct vrk_search {
    vrk_cache *cache;
    const vrk_caller *caller;
    vrk_named_pool *pool;
    vrk_stream_state *stream;
    vrk_stream_state *named; /* the same, if this call supplied its handle */
    const void *resized;     /* if set, the block there is to grow to `size` */
    vrk_capture *capture;    /* if the stream is capturing */
    vrk_arena *arena;
    vrk_heap *heap;
    size_t size; /* of the block, with rounding and room for alignment */
    size_t requested;
    bool is_reserving; /* no block will be handed out */
    size_t exact_size; /* what the driver is asked for when caching is off */
    bool may_wait;
    bool is_last_resort;
    bool has_asked;             /* a stream for a fence, which has had no time to answer */
    vrk_block *found;           /* a free block that will do */
    vrk_stream_state *unproven; /* for vrk_seek_proof_before_growth() */
    size_t needed;              /* what the last growth that failed had asked for */
    bool is_expandable;         /* the heap was */
    bool met_limit;
    bool met_pool_limit;
};

extern const vrk_backing vrk_segment_backing, vrk_page_backing;
extern const vrk_style vrk_fixed_style, vrk_expandable_style;
extern const vrk_policy vrk_own_policy, vrk_pytorch_policy;

/* styles.c */

const vrk_style *vrk_style_for(const vrk_cache *cache, bool is_capturing,
                               const vrk_alloc_options *options);
bool vrk_can_expand(const vrk_cache *cache, bool is_capturing);
/* After a change to anything that vrk_style_for() reads. */
void vrk_cache_choose_style(vrk_cache *cache);
size_t vrk_usual_segment_size(const vrk_search *search);
bool vrk_search_fit(vrk_search *search);

/* The block that is being resized. NULL if it has gone while the lock was let go. */
static inline vrk_block *vrk_resized_block(const vrk_search *search)
{
    vrk_block *block = vrk_find_live(search->cache, search->resized);
    return block && block->heap == search->heap ? block : NULL;
}

static inline vrk_status vrk_fail_to_grow(void)
{
    return vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                    "the block cannot grow in place, as the memory after it is not free for it. "
                    "Allocate it with max_size to keep that room");
}

/* allocate.c */

/* Takes new memory, and relieves the pressure if there is none. Unlocks. */
vrk_status vrk_grow_somehow(vrk_search *search);
vrk_shortage vrk_shortage_of(const vrk_search *search, size_t requested);

static inline vrk_status vrk_grow(vrk_search *search)
{
    return search->arena->style->backing->grow(search);
}

/* adopt.c, segments.c, pages.c and peers.c. These need the growth mutex; the last three unlock. */

bool vrk_adopt_idle(vrk_search *search);
vrk_segment *vrk_segment_prepare(vrk_cache *cache, void **spare_block);
vrk_status vrk_grow_segment(vrk_search *search, size_t size);
vrk_status vrk_give_up_expanding(vrk_cache *cache, const char *reason);
vrk_status vrk_open_pages(vrk_cache *cache);

/* pages.c. The cache is locked, and the first unlocks. */

vrk_status vrk_learn_granule(vrk_cache *cache, vrk_context *context);
/* Maps this much more at the end of the heap's last range. It needs the growth mutex, and unlocks.
 */
vrk_status vrk_grow_top(vrk_search *search, size_t bytes);
vrk_mapping vrk_mapping_for(const vrk_cache *cache, bool may_unmap);

/* ratio.c. These unlock, and the growth mutex must not be held. */

/* Before a growth. It may find the search a block. */
vrk_status vrk_keep_ratio(vrk_search *search);
/* After a growth that failed. True if it has found one. */
bool vrk_alias_under_pressure(vrk_search *search);

/* loose.c */

/* For an arena of one block, once some of that block has been freed. */
void vrk_arena_loosen(vrk_arena *arena);
/* Gives back the idle pages of such arenas. It unlocks, and the growth mutex must not be held. */
void vrk_release_loose(vrk_cache *cache);

/* slices.c: the ranges of a paused pool. These need the growth mutex, and all but the first unlock.
 */

/* Cuts the range into slices, and adds the size of the host's copy to `*host_bytes`. */
vrk_status vrk_slices_plan(vrk_segment *range, bool keeps_contents, size_t *host_bytes);
vrk_status vrk_slices_save(vrk_segment *range);
void vrk_slices_unmap(vrk_segment *range);
vrk_status vrk_slices_restore(vrk_segment *range);
/* A slice is empty once all its pages have been released. */
void vrk_slices_drop(vrk_segment *range, bool only_empty);

/* limits.c */

/* How much more the arena's private pool may reserve. */
size_t vrk_pool_room(const vrk_arena *arena);

size_t vrk_limit_for(const vrk_cache *cache);
vrk_status vrk_check_limit(vrk_search *search, size_t more); /* unlocks */

/* reclaim.c */

/* Which idle memory may go back to the driver. Zeroed fields set no condition. */
typedef struct vrk_reclaim_rule {
    size_t goal; /* stop once this many bytes have gone */
    uint64_t freed_before;
    size_t smallest;
    bool takes_all;      /* what vrk_reserve() took, and the addresses of paused pools, too */
    bool takes_paused;   /* only the latter */
    bool risks_captures; /* it unmaps even while one is open */
    const vrk_tenant *only_tenant;
    vrk_heap *only_heap;
    const vrk_heap *spared_heap;
    vrk_heap *last_heap; /* to be spared if the others meet the goal */
    const vrk_context *only_context;
    bool (*only_if)(const vrk_heap *heap);
    /* If set, memory that is not yet idle is taken too, out of other threads' reach, and waited
     * for. */
    const vrk_search *claimant;
} vrk_reclaim_rule;

/* Gives the bytes released. It needs the growth mutex, and unlocks. */
size_t vrk_reclaim(vrk_cache *cache, vrk_reclaim_rule rule);
/* Gives back what could not be given back before. Unlocks. */
vrk_status vrk_cache_retry_releases(vrk_cache *cache);

/* garbage.c and pressure.c. These unlock, and only the first has the growth mutex held. */

void vrk_shed_surplus(const vrk_search *search);

vrk_status vrk_collect_garbage(vrk_search *search);
/* `needy` is NULL, or the caller whose request would fail for want of the memory. */
vrk_status vrk_cache_shrink(vrk_cache *cache, size_t target, const vrk_caller *needy);

#endif
