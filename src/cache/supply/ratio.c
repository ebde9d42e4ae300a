/* max_reserved_ratio: finding memory within the cache where a growth would pass the budget. It is
 * only a target, so whatever cannot be done here is left to the growth that follows. */
#include "cache/supply/aliases.h"

enum {
    FEWEST_PAGES_ALIASED = 4, /* a smaller request is not worth an alias while there is room */
    PEAKS_PER_RELEASE = 50    /* less idle memory than this share of the peak is not worth a wait */
};

/* The most that the program has had, with this request. */
static size_t peak_of(const vrk_search *search)
{
    const vrk_gauge *requested = &search->cache->counters->all.requested_bytes;
    return vrk_max(vrk_max(search->cache->most_requested, (size_t)requested->peak),
                   vrk_gauge_now(requested) + search->requested);
}

static size_t over_budget(const vrk_search *search, size_t growth)
{
    const vrk_cache *cache = search->cache;
    return vrk_excess(vrk_cache_reserved(cache) + growth,
                      (size_t)(cache->settings.max_reserved_ratio * (double)peak_of(search)));
}

static bool applies(const vrk_search *search)
{
    const vrk_cache *cache = search->cache;
    const vrk_captures *captures = &cache->allocator->captures;
    return cache->settings.max_reserved_ratio > 0 && cache->policy->keeps_ratio &&
           cache->kind == VRK_MEMORY_DEVICE && search->size > VRK_SMALL_MAX &&
           search->size <= vrk_min(cache->facts.total_bytes, cache->set_limit) &&
           !search->resized && captures->open_count == 0 && captures->suspensions == 0;
}

/* ---- Releasing idle memory ---- */

/* A range's own holes are for aliases. */
static bool may_release(const vrk_search *search, const vrk_heap *heap)
{
    const vrk_arena *arena = heap->owner;
    return !(heap == search->heap && heap->is_expandable && !arena->tenant &&
             !search->cache->cannot_alias) &&
           !arena->is_paused && !vrk_arena_is_held(arena);
}

static size_t releasable_bytes(const vrk_search *search, const vrk_arena *arena, bool *has_unproven)
{
    size_t bytes = 0;
    for (const vrk_heap *heap = arena->heaps; heap < arena->heaps + 2; heap++) {
        for (const vrk_block *block = NULL;
             may_release(search, heap) && (block = vrk_next_releasable(heap, block));) {
            if (!vrk_block_is_reserve(block)) {
                bytes += arena->style->backing->releasable_bytes(block, SIZE_MAX);
                *has_unproven |= !vrk_block_is_idle(block);
            }
        }
    }
    return bytes;
}

/* Another stream is first asked for a fence. Only one that has not answered since costs its context
 * a synchronisation. */
static vrk_status prove(const vrk_search *search, vrk_stream_state *stream)
{
    bool is_at_hand = stream == search->named || vrk_stream_is_at_hand(stream);
    if (search->may_wait && (is_at_hand || (stream->wants_fence && !search->has_asked))) {
        return vrk_wait_for_proof(stream, search->named);
    }
    if (stream->fence_count == 0) {
        vrk_stream_want_fence(stream);
    }
    return VRK_OK;
}

static vrk_status release_idle(vrk_search *search, size_t goal)
{
    vrk_cache *cache = search->cache;
    size_t worthwhile = peak_of(search) / PEAKS_PER_RELEASE;
    size_t bytes = 0;
    bool has_unproven = false;
    if (vrk_cache_reserved(cache) - vrk_gauge_now(&cache->counters->all.allocated_bytes) <=
        worthwhile) {
        return VRK_OK;
    }
    for (vrk_arena *arena = NULL; (arena = vrk_cache_next_arena(cache, arena));) {
        bytes += releasable_bytes(search, arena, &has_unproven);
    }
    if (bytes <= worthwhile) {
        return VRK_OK;
    }
    vrk_status status = VRK_OK;
    const vrk_stream_state *last = NULL; /* a stream's arenas come in a row */
    for (vrk_arena *arena = NULL;
         status == VRK_OK && (arena = vrk_cache_next_arena(cache, arena));) {
        has_unproven = false;
        /* The search's own range is never waited for. */
        bool is_own_range = arena == search->arena && search->heap->is_expandable &&
                            !may_release(search, search->heap);
        if (releasable_bytes(search, arena, &has_unproven) > 0 && has_unproven && !is_own_range &&
            arena->stream != last) {
            last = arena->stream;
            arena->references++;
            status = prove(search, arena->stream);
            arena->references--;
        }
    }
    vrk_cache_begin_growth(cache);
    if (!vrk_search_fit(search)) {
        vrk_reclaim(cache, (vrk_reclaim_rule){.goal = goal,
                                              .spared_heap = may_release(search, search->heap)
                                                                 ? NULL
                                                                 : search->heap});
    }
    vrk_cache_end_growth(cache);
    return status;
}

/* ---- Aliases ---- */

static bool may_alias(const vrk_search *search)
{
    const vrk_arena *arena = search->arena;
    return arena->style == &vrk_expandable_style && !arena->tenant && !search->is_reserving &&
           !search->cache->cannot_alias && arena->reserved_bytes > 0;
}

/* The new memory that the search would take without an alias. */
static size_t plain_growth(const vrk_search *search)
{
    size_t granule = search->cache->granule;
    vrk_map_plan plan =
        granule ? vrk_range_plan_map(search->heap, search->size, granule) : (vrk_map_plan){0};
    return plan.first ? plan.missing_bytes : search->size;
}

/* The lock is let go to map, and other threads on the stream may then take the holes. So each step
 * starts by looking at them afresh. */
static bool alias(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    size_t page_size = vrk_mapping_for(cache, false).page_size;
    vrk_holes holes;
    bool has_made = false;
    for (int step = 0; step < 4 && !vrk_search_fit(search); step++) {
        vrk_find_holes(search->heap, page_size, &holes);
        if (vrk_alias_fit(search, &holes) || has_made) {
            break;
        }
        size_t free_bytes = 0;
        for (size_t i = 0; i < holes.count; i++) {
            free_bytes +=
                vrk_range_pages_within(holes.items[i].block, SIZE_MAX, cache->granule).size;
        }
        size_t missing = vrk_round_up(vrk_excess(search->size, free_bytes), cache->granule);
        if (missing == 0
                ? !(has_made = vrk_alias_make(search, &holes))
                : missing >= plain_growth(search) ||
                      vrk_grow_top(search, vrk_max(missing, search->heap->top ? 0 : page_size)) !=
                          VRK_OK) {
            break;
        }
    }
    return search->found != NULL;
}

static bool with_growth(vrk_search *search)
{
    if (!vrk_mutex_try(&search->cache->growth)) {
        vrk_cache_begin_growth(search->cache);
    }
    bool has_found = alias(search);
    vrk_cache_end_growth(search->cache);
    return has_found;
}

vrk_status vrk_keep_ratio(vrk_search *search)
{
    if (!applies(search)) {
        return VRK_OK;
    }
    if (!search->heap->is_expandable) {
        return over_budget(search, vrk_usual_segment_size(search)) ? release_idle(search, 0)
                                                                   : VRK_OK;
    }
    size_t excess = over_budget(search, plain_growth(search));
    if (excess > 0 &&
        (search->cache->donors.next != search->cache->donors.prev || !may_alias(search))) {
        VRK_TRY(release_idle(search, excess));
        excess = search->found ? 0 : over_budget(search, plain_growth(search));
    }
    if (excess > 0 && search->size / FEWEST_PAGES_ALIASED >= search->cache->settings.page_size &&
        may_alias(search)) {
        with_growth(search);
    }
    return VRK_OK;
}

bool vrk_alias_under_pressure(vrk_search *search)
{
    return applies(search) && may_alias(search) && with_growth(search);
}
