/* Pausing and resuming a private pool. Each is a step that can fail, taken in every cache, and then
 * one that cannot: the rest of the work, or its undoing. */
#include "cache/fast_path.h"
#include "cache/supply/supply.h"

/* The growth mutex keeps each range, and so its arena. */
#define VRK_EACH_RANGE(range, tenant) \
    for (vrk_segment *range = next_range(tenant, NULL); range; range = next_range(tenant, range))

typedef struct pausing {
    vrk_allocator *allocator;
    vrk_named_pool *pool;
    bool keeps_contents;
    size_t host_bytes;
    size_t needed;       /* by a resume that ran short */
    vrk_cache *short_of; /* and where */
} pausing;

typedef vrk_status (*step)(pausing *p, vrk_cache *cache, vrk_tenant *tenant);

static vrk_segment *next_range(const vrk_tenant *tenant, const vrk_segment *after)
{
    const vrk_heap *heap = after ? after->first->heap : NULL;
    vrk_segment *range =
        after ? VRK_LIST_AFTER(&heap->segments, &after->link, vrk_segment, link) : NULL;
    while (!range) {
        const vrk_arena *arena =
            heap && !heap->is_large
                ? heap->owner
                : VRK_LIST_AFTER(&tenant->arenas,
                                 heap ? &heap->owner->tenant_link : &tenant->arenas, vrk_arena,
                                 tenant_link);
        if (!arena) {
            return NULL;
        }
        heap = &arena->heaps[heap && !heap->is_large];
        range = VRK_LIST_FIRST(&heap->segments, vrk_segment, link);
    }
    return range;
}

/* Each step runs with the cache locked and its growth mutex held. */
static vrk_status in_each_cache(pausing *p, step take)
{
    vrk_status status = VRK_OK;
    for (vrk_cache *cache = p->allocator->caches; cache && status == VRK_OK; cache = cache->next) {
        vrk_cache_lock(cache);
        vrk_cache_begin_growth(cache);
        vrk_tenant *tenant = vrk_tenant_find(cache, p->pool);
        vrk_arena *first = tenant ? VRK_LIST_FIRST(&tenant->arenas, vrk_arena, tenant_link) : NULL;
        if (first) {
            first->references++; /* which keeps the tenant, even if the pool is released */
            status = take(p, cache, tenant);
            first->references--;
        }
        vrk_cache_end_growth(cache);
        vrk_cache_unlock(cache);
    }
    return status;
}

/* A paused block counts in none of the device's statistics. */
static void move_counts(vrk_heap *heap, vrk_counters *to)
{
    vrk_counters *from = heap->counters;
    vrk_gauges *before = heap->gauges;
    vrk_heap_count_in(heap, to);
    vrk_gauges *after = heap->gauges;
#define MOVE(family, amount) \
    (VRK_FALL(from, before, family, amount), VRK_RISE(to, after, family, amount))
    VRK_LIST_EACH (vrk_segment, range, &heap->segments, link) {
        for (vrk_block *block = range->first; block; block = block->next) {
            MOVE(reserved_bytes, block->state == VRK_BLOCK_VACANT ? 0 : block->size);
            if (!vrk_block_is_taken(block)) {
                continue;
            }
            bool is_live = block->state == VRK_BLOCK_LIVE;
            MOVE(allocation, is_live);
            MOVE(allocated_bytes, is_live ? block->size : 0);
            MOVE(active, 1);
            MOVE(active_bytes, block->size);
            MOVE(requested_bytes, block->requested);
            from->pending_blocks -= !is_live;
            to->pending_blocks += !is_live;
            block->note &= ~(uint32_t)(VRK_BLOCK_GUARDED | VRK_BLOCK_POISONED);
        }
    }
#undef MOVE
}

static void set_paused(vrk_cache *cache, vrk_tenant *tenant, bool is_paused)
{
    vrk_counters *to = is_paused ? &cache->paused_counters : cache->counters;
    vrk_counters_catch_up(cache->counters);
    vrk_counters_catch_up(&cache->paused_counters);
    VRK_LIST_EACH (vrk_arena, arena, &tenant->arenas, tenant_link) {
        if (arena->is_paused != is_paused) {
            move_counts(&arena->heaps[0], to);
            move_counts(&arena->heaps[1], to);

            arena->is_paused = is_paused;
            (is_paused ? vrk_gauge_fall : vrk_gauge_lift)(&tenant->reserved, arena->reserved_bytes);
        }
    }
}

static const char *obstacle_in(const vrk_cache *cache, const vrk_arena *arena)
{
    if (vrk_cache_is_host_visible(cache)) {
        return "it has pinned or managed memory. Keep that in another pool";
    }
    if (arena->style->is_exportable) {
        return "it has an exportable block, which others may be using. Keep those in another pool";
    }
    if (arena->style->backing->is_expandable) {
        return NULL;
    }
    if (arena->style->own_segment_unit) {
        return "it has a block that is a driver allocation of its own. Leave out "
               "VRK_ALLOC_SHAREABLE and caching:False";
    }
    return cache->cannot_expand || cache->cannot_expand_in_captures
               ? "it has fixed segments, as the driver refused pages"
               : "it has fixed segments. Set expandable_segments:True before its first allocation";
}

/* Any stream of any context that the cache has met may have work on the pool. */
static vrk_status wait_and_plan(pausing *p, vrk_cache *cache, vrk_tenant *tenant)
{
    VRK_LIST_WALK (vrk_stream_state, whole, &cache->contexts, context_link) {
        whole->references++;
        vrk_status status = vrk_synchronize_unless_lost(cache, whole->context);
        whole->references--;
        VRK_TRY(status);
    }
    vrk_cache_prune(cache);
    VRK_TRY(vrk_cache_poll(cache, SIZE_MAX));
    vrk_reclaim(cache, (vrk_reclaim_rule){.only_tenant = tenant});
    VRK_EACH_RANGE (range, tenant) {
        const char *obstacle = obstacle_in(cache, range->first->heap->owner);
        if (obstacle) {
            return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "%s cannot be paused: %s",
                            vrk_pool_label(p->pool->id, p->pool->name).text, obstacle);
        }
        VRK_TRY(vrk_slices_plan(range, p->keeps_contents, &p->host_bytes));
    }
    if (p->host_bytes > 0 && p->allocator->paused_host_bytes > cache->settings.paused_limit) {
        return vrk_fail(VRK_ERROR_OUT_OF_HOST_MEMORY,
                        "%s cannot be paused: its copy of %s would pass the limit of %s, set by "
                        "paused_memory_limit_mb. Raise that, or pass VRK_PAUSE_DISCARD",
                        vrk_pool_label(p->pool->id, p->pool->name).text,
                        vrk_bytes(p->host_bytes).text,
                        vrk_bytes(cache->settings.paused_limit).text);
    }
    return VRK_OK;
}

static vrk_status save(pausing *p, vrk_cache *cache, vrk_tenant *tenant)
{
    (void)cache;
    VRK_EACH_RANGE (range, tenant) {
        vrk_status status = vrk_slices_save(range);
        if (status == VRK_ERROR_OUT_OF_MEMORY) {
            return vrk_fail(VRK_ERROR_OUT_OF_HOST_MEMORY,
                            "%s cannot be paused: the host will not pin %s for its copy. Free "
                            "some, or pass VRK_PAUSE_DISCARD",
                            vrk_pool_label(p->pool->id, p->pool->name).text,
                            vrk_bytes(p->host_bytes).text);
        }
        VRK_TRY(status);
    }
    return VRK_OK;
}

static vrk_status unmap(pausing *p, vrk_cache *cache, vrk_tenant *tenant)
{
    (void)p;
    set_paused(cache, tenant, true);
    for (unsigned round = 0;
         cache->slow_path_reasons & VRK_SLOW_FOR_DEBUG && cache->calls_in_hand > 0; round++) {
        vrk_cache_pause(cache, round); /* debug mode may be reading a block */
    }
    VRK_EACH_RANGE (range, tenant) {
        vrk_slices_unmap(range);
    }
    return VRK_OK;
}

static vrk_status drop_copies(pausing *p, vrk_cache *cache, vrk_tenant *tenant)
{
    (void)p;
    set_paused(cache, tenant, false);
    VRK_EACH_RANGE (range, tenant) {
        vrk_slices_drop(range, false);
    }
    return VRK_OK;
}

static vrk_status check_room(pausing *p, vrk_cache *cache, const vrk_tenant *tenant)
{
    vrk_search search = {.cache = cache};
    p->needed = 0;
    VRK_LIST_EACH (vrk_arena, arena, &tenant->arenas, tenant_link) {
        p->needed += arena->reserved_bytes;
        search.stream = arena->reserved_bytes ? arena->stream : search.stream;
    }
    if (!search.stream) {
        return VRK_OK;
    }
    size_t free_bytes;
    vrk_status status;
    VRK_TRY(vrk_check_limit(&search, p->needed));
    VRK_UNLOCKED(cache, status =, free_bytes, search.stream->context, &free_bytes);
    return status == VRK_OK && free_bytes < p->needed ? VRK_ERROR_OUT_OF_MEMORY : status;
}

static bool is_paused_heap(const vrk_heap *heap)
{
    return heap->owner->is_paused;
}

/* Gives up what has been freed in paused pools, and with it its copy on the host. */
static vrk_status forget_freed(vrk_cache *cache)
{
    VRK_TRY(vrk_cache_poll(cache, SIZE_MAX));
    vrk_reclaim(cache, (vrk_reclaim_rule){.takes_paused = true, .only_if = is_paused_heap});
    return VRK_OK;
}

static vrk_status forget_freed_everywhere(vrk_allocator *allocator)
{
    vrk_status status = VRK_OK;
    for (vrk_cache *cache = allocator->caches;
         cache && status == VRK_OK && allocator->paused_host_bytes > 0; cache = cache->next) {
        vrk_cache_lock(cache);
        vrk_cache_begin_growth(cache);
        status = forget_freed(cache);
        vrk_cache_end_growth(cache);
        vrk_cache_unlock(cache);
    }
    return status;
}

/* Its memory is counted at once, so that no growth takes the same room under a limit. */
static vrk_status restore(pausing *p, vrk_cache *cache, vrk_tenant *tenant)
{
    p->short_of = cache;
    vrk_cache_prune(cache);
    VRK_TRY(forget_freed(cache));
    VRK_TRY(check_room(p, cache, tenant));
    VRK_EACH_RANGE (range, tenant) {
        VRK_TRY(vrk_slices_restore(range));
    }
    set_paused(cache, tenant, false);
    return VRK_OK;
}

static vrk_status pause_all(pausing *p)
{
    VRK_TRY(forget_freed_everywhere(p->allocator));
    p->pool->is_paused = true;
    for (unsigned round = 0; p->pool->searches > 0; round++) {
        vrk_pause(round);
    }
    vrk_status status = in_each_cache(p, wait_and_plan);
    status = status == VRK_OK ? in_each_cache(p, save) : status;
    in_each_cache(p, status == VRK_OK ? unmap : drop_copies);
    p->pool->is_paused = status == VRK_OK;
    return status;
}

static vrk_status try_to_resume(pausing *p)
{
    vrk_status status = in_each_cache(p, restore);
    in_each_cache(p, status == VRK_OK ? drop_copies : unmap);
    p->pool->is_paused = status != VRK_OK;
    return status;
}

static vrk_status release_all_but_reserves(vrk_cache *cache)
{
    vrk_cache_lock(cache);
    vrk_status status = vrk_wait_where_useful(cache);
    vrk_cache_begin_growth(cache);
    vrk_reclaim(cache, (vrk_reclaim_rule){0});
    vrk_cache_end_growth(cache);
    vrk_cache_unlock(cache);
    return status;
}

/* Each cache that runs short is emptied twice: first of all but its reserves. */
static vrk_status resume_all(pausing *p)
{
    vrk_status status;
    uint64_t eased = 0;
    uint64_t emptied = 0;
    while ((status = try_to_resume(p)) == VRK_ERROR_OUT_OF_MEMORY) {
        uint64_t device = (uint64_t)1 << p->short_of->device;
        if (emptied & device) {
            return vrk_fail(status,
                            "out of memory: %s needs %s on device %d to resume, and stays paused. "
                            "Free some memory, or pause another pool, and try again",
                            vrk_pool_label(p->pool->id, p->pool->name).text,
                            vrk_bytes(p->needed).text, p->short_of->device);
        }
        emptied |= eased & device;
        eased |= device;
        VRK_TRY(emptied & device ? vrk_cache_trim(p->short_of, 0)
                                 : release_all_but_reserves(p->short_of));
    }
    return status;
}

/* Both wait for the device and may unmap, so no capture may be open. */
static vrk_status change(pausing *p, const vrk_caller *caller, vrk_pool pool, bool is_pause)
{
    vrk_allocator *allocator = p->allocator;
    VRK_TRY(vrk_pools_take_private(allocator, pool, &p->pool));
    vrk_status status = VRK_OK;
    vrk_mutex_lock(&p->pool->pausing);
    if (p->pool->is_paused != is_pause) {
        vrk_captures_await_end(&allocator->captures, caller);
        if (vrk_lockout_begin(allocator, VRK_EVERY_DEVICE)) {
            status = is_pause ? pause_all(p) : resume_all(p);
            vrk_lockout_end(allocator);
        } else {
            status = vrk_fail(VRK_ERROR_CAPTURE, "a pool cannot be paused or resumed during a "
                                                 "graph capture, or after vrk_suspend_sync");
        }
    }
    vrk_mutex_unlock(&p->pool->pausing);
    vrk_pools_let_go(p->pool);
    return status;
}

vrk_status vrk_pools_pause(vrk_allocator *allocator, vrk_caller *caller, vrk_pool pool,
                           bool keeps_contents)
{
    return change(&(pausing){.allocator = allocator, .keeps_contents = keeps_contents}, caller,
                  pool, true);
}

vrk_status vrk_pools_resume(vrk_allocator *allocator, vrk_caller *caller, vrk_pool pool)
{
    return change(&(pausing){.allocator = allocator}, caller, pool, false);
}
