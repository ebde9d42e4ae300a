/* The slow path to allocate: choosing an arena, and what to try, in order, when it has no block. */
#include "cache/fast_path.h"
#include "cache/supply/supply.h"

const vrk_alloc_options vrk_plain_options = VRK_ALLOC_OPTIONS_INIT;

enum {
    PRUNING_CREDIT = 64 /* for a growth, which is slow anyway */
};

/* Other streams can have this one's free segments only after a fence that only it can record. */
static vrk_status offer_free_segments(const vrk_search *search)
{
    vrk_stream_state *stream = search->stream;
    bool is_alone = search->cache->stream_count <= 1 && vrk_list_is_empty(&stream->whole->arenas);
    if (is_alone || stream->kind != VRK_PLAIN_STATE || !search->arena->style->packs_segments ||
        stream->fence_count > 0 ||
        !vrk_stream_may_have_unproven(stream, vrk_search_budget(search->size))) {
        return VRK_OK;
    }
    return vrk_fence_try(stream);
}

static bool adopt(vrk_search *search)
{
    vrk_cache_begin_growth(search->cache);
    bool has_found = vrk_search_fit(search) || vrk_adopt_idle(search);
    vrk_cache_end_growth(search->cache);
    return has_found;
}

/* Memory that the cache already holds, though not yet in this heap. */
static vrk_status recycle(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    size_t budget = vrk_search_budget(search->size);
    VRK_TRY(vrk_cache_poll(cache, budget));
    if (vrk_search_fit(search)) {
        return VRK_OK;
    }
    if (cache->policy->shares_memory) {
        while (vrk_borrow_marked(search->heap, search->size)) {
            if (vrk_search_fit(search)) {
                return VRK_OK;
            }
        }
        VRK_TRY(offer_free_segments(search));
        if (adopt(search)) {
            return VRK_OK;
        }
    }
    /* A fence that is recorded now on an idle stream may have finished as soon as it is polled. */
    uint64_t before = cache->clock;
    VRK_TRY(search->capture
                ? VRK_OK
                : vrk_seek_proof_before_growth(cache, search->unproven, search->may_wait));
    if (cache->clock != before || !vrk_list_is_empty(&cache->due)) {
        VRK_TRY(vrk_cache_poll(cache, budget));
        if (!vrk_search_fit(search) && cache->policy->shares_memory) {
            adopt(search);
        }
    }
    return VRK_OK;
}

vrk_status vrk_grow_somehow(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    vrk_release_loose(cache);
    vrk_cache_begin_growth(cache);
    vrk_cache_prune(cache);
    vrk_streams_prune_if_due(cache, PRUNING_CREDIT);
    vrk_shed_surplus(search);
    if (!search->arena->style->is_cached) {
        vrk_reclaim(cache, (vrk_reclaim_rule){0}); /* what deferred frees could not return */
    }
    vrk_status status = vrk_search_fit(search) ? VRK_OK : vrk_grow(search);
    vrk_cache_end_growth(cache);
    if (status != VRK_ERROR_OUT_OF_MEMORY) {
        return status;
    }
    return vrk_alias_under_pressure(search) ? VRK_OK : cache->policy->relieve_pressure(search);
}

static vrk_status find_block(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    if (!cache->policy->polls_first && vrk_search_fit(search)) {
        return VRK_OK;
    }
    vrk_notify_of_gone_graphs(cache);
    VRK_TRY(recycle(search));
    if (search->found) {
        return VRK_OK;
    }
    VRK_TRY(vrk_collect_garbage(search));
    VRK_TRY(vrk_keep_ratio(search));
    return search->found ? VRK_OK : vrk_grow_somehow(search);
}

static vrk_status hand_out(const vrk_search *search, size_t requested, size_t padding, size_t guard,
                           void **pointer)
{
    vrk_cache *cache = search->cache;
    vrk_block *block = search->found;
    if (!vrk_cache_reserve_blocks(cache, 1)) {
        return vrk_fail_host_memory();
    }
    uintptr_t start = block->address + guard;
    uintptr_t aligned = padding ? vrk_round_up(start, padding) : start;
    size_t size = search->size - padding + vrk_round_up(aligned - start, VRK_BLOCK_UNIT);
    size_t max_split = cache->settings.max_split_size;
    if (search->size >= max_split && !search->heap->is_expandable && search->arena->small_max > 0 &&
        block->size - size < cache->settings.max_non_split_rounding) {
        size = block->size;
    }
    bool is_aliased = block->segment->alias;
    vrk_hand_out(cache, search->heap, block, is_aliased ? block->size : size, requested, aligned);
    block->flags |= is_aliased ? VRK_BLOCK_ALIASED : 0;
    if (block->size >= max_split) {
        block->flags |= VRK_BLOCK_OVERSIZE;
        vrk_gauge_rise(&cache->counters->oversize_allocations, 1);
    }
    if (!search->capture && !vrk_is_context_state(search->stream) &&
        cache->allocator->captures.open_count > 0) {
        vrk_note_birth(block);
    }
    vrk_notify_of_block(cache, VRK_EVENT_ALLOC, block);
    *pointer = (void *)aligned;
    return VRK_OK;
}

/* Blocks of all sizes are cut from the large heap from now on, and leave nothing over. */
static void keep_as_reserve(const vrk_block *block)
{
    vrk_arena *arena = block->heap->owner;
    block->segment->is_reserve = true;
    arena->small_max = 0;
    arena->heaps[1].smallest_tail = VRK_BLOCK_UNIT;
}

static vrk_status allocate_in_style(vrk_search *search, const vrk_style *style, size_t requested,
                                    const vrk_alloc_options *options, void **pointer)
{
    size_t padding = options->alignment > VRK_BASE_ALIGNMENT ? options->alignment : 0;
    bool is_guarded = search->cache->slow_path_reasons & VRK_SLOW_FOR_DEBUG &&
                      !(options->flags & VRK_ALLOC_SHAREABLE) && !style->has_own_arena;
    size_t guard = is_guarded ? vrk_guard_size(&search->cache->settings) : 0;
    search->arena = vrk_arena_for(search->stream, search->pool, style);
    if (!search->arena) {
        return vrk_fail_host_memory();
    }
    size_t guarded = requested + 2 * guard;
    search->size =
        padding + (style->own_segment_unit ? vrk_round_up(guarded, style->own_segment_unit)
                                           : vrk_block_size_for(guarded, &search->cache->settings));
    search->requested = requested;
    search->is_reserving = options->flags & VRK_ALLOC_RESERVE;
    search->exact_size = guarded + padding;
    search->heap = &search->arena->heaps[search->size > search->arena->small_max];
    if (options->max_size) {
        search->arena->max_size = options->max_size;
        search->arena->range_size = options->max_size + padding;
    }
    search->arena->references++;
    vrk_status status = find_block(search);
    search->arena->references--;
    search->is_expandable = search->heap->is_expandable;
    if (status != VRK_OK) { /* An empty arena may be pruned as soon as the lock is let go. */
        search->arena = NULL;
        search->heap = NULL;
    }
    VRK_TRY(status);
    if (search->is_reserving) {
        keep_as_reserve(search->found);
        return VRK_OK;
    }
    return hand_out(search, requested, padding, guard, pointer);
}

/* An integrated GPU may refuse one large allocation, and yet have the pages for it. */
static vrk_status allocate_in_some_style(vrk_search *search, size_t size,
                                         const vrk_alloc_options *options, void **pointer)
{
    vrk_cache *cache = search->cache;
    const vrk_style *style = vrk_style_for(cache, search->capture, options);
    if (options->flags & VRK_ALLOC_RESERVE && !style->is_cached) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "nothing can be reserved with caching:False");
    }
    bool has_pages_too = cache->facts.is_integrated && style == &vrk_fixed_style &&
                         vrk_can_expand(cache, search->capture);
    if (has_pages_too && size >= cache->refused_segment) {
        style = &vrk_expandable_style;
    }
    vrk_status status = allocate_in_style(search, style, size, options, pointer);
    if (status == VRK_ERROR_NOT_SUPPORTED && style == &vrk_expandable_style) {
        return allocate_in_style(search, &vrk_fixed_style, size, options, pointer);
    }
    if (status == VRK_ERROR_OUT_OF_MEMORY && has_pages_too && style == &vrk_fixed_style &&
        !search->met_limit &&
        allocate_in_style(search, &vrk_expandable_style, size, options, pointer) == VRK_OK) {
        cache->refused_segment = size;
        return VRK_OK;
    }
    return status;
}

static vrk_status allocate_on(vrk_search *search, size_t size, const vrk_alloc_options *options,
                              void **pointer)
{
    vrk_cache *cache = search->cache;
    if (!search->capture && cache->allocator->captures.open_count > 0) {
        vrk_cache_unlock(cache);
        vrk_captures_refresh(&cache->allocator->captures);
        vrk_cache_lock(cache);
        vrk_settle_provisional(search->stream);
    }
    cache->is_interrupted = false;
    VRK_TRY(vrk_stream_answer(search->stream));
    vrk_status status = allocate_in_some_style(search, size, options, pointer);
    if (status == VRK_ERROR_OUT_OF_MEMORY && !search->may_wait && !search->capture) {
        VRK_TRY(vrk_seek_all_proofs(search->stream));
    }
    vrk_cache_review(cache);
    return status;
}

/* A thread's pool lapses at its last release. */
static vrk_status choose_pool(vrk_allocator *allocator, vrk_caller *caller, vrk_pool named,
                              vrk_named_pool **pool)
{
    vrk_status status = vrk_pools_take(allocator, named ? named : caller->pool, pool);
    if (status != VRK_OK && !named) {
        caller->pool = VRK_POOL_DEFAULT;
        return VRK_OK;
    }
    return status;
}

vrk_shortage vrk_shortage_of(const vrk_search *search, size_t requested)
{
    return (vrk_shortage){.allocator = search->cache->allocator,
                          .cache = search->cache,
                          .context = search->stream->context,
                          .stream = vrk_stream_number(search->stream),
                          .requested = requested,
                          .block_size = search->size,
                          .needed = search->needed,
                          .set_limit = search->cache->set_limit,
                          .is_expandable = search->is_expandable,
                          .met_limit = search->met_limit,
                          .met_pool_limit = search->met_pool_limit,
                          .pool = search->pool ? search->pool->id : VRK_POOL_DEFAULT,
                          .pool_limit = search->pool ? search->pool->limit : VRK_NO_LIMIT};
}

static vrk_status allocate_in_pool(vrk_allocator *allocator, vrk_caller *caller,
                                   vrk_named_pool *pool, size_t size, vrk_stream stream,
                                   const vrk_alloc_options *options, void **pointer,
                                   vrk_shortage *shortage)
{
    vrk_stream_state *state;
    VRK_TRY(vrk_stream_enter(allocator, caller, stream, options, &state));
    vrk_search search = {.cache = state->cache,
                         .caller = caller,
                         .pool = pool,
                         .stream = state,
                         .named = state,
                         .capture = state->capture,
                         .may_wait = !(options->flags & VRK_ALLOC_NO_WAIT) && !state->capture,
                         .needed = size};
    vrk_caller_remember(caller, search.cache);
    vrk_status status = size > VRK_REQUEST_MAX ? VRK_ERROR_OUT_OF_MEMORY
                                               : allocate_on(&search, size, options, pointer);
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        *shortage = vrk_shortage_of(&search, size);
    }
    vrk_stream_leave(state);
    return status;
}

vrk_status vrk_allocate(vrk_allocator *allocator, vrk_caller *caller, size_t size,
                        vrk_stream stream, const vrk_alloc_options *options, void **pointer,
                        vrk_shortage *shortage)
{
    vrk_named_pool *pool;
    VRK_TRY(choose_pool(allocator, caller, options->pool, &pool));
    vrk_status status = vrk_pool_begin_search(pool);
    if (status == VRK_OK) {
        status =
            allocate_in_pool(allocator, caller, pool, size, stream, options, pointer, shortage);
        vrk_pool_end_search(pool);
    }
    vrk_pools_let_go(pool);
    return status;
}

void vrk_count_oom(const vrk_shortage *shortage)
{
    vrk_cache *cache = shortage->cache;
    if (shortage->requested > VRK_REQUEST_MAX) {
        return; /* such a size is a mistake, and misuse changes nothing */
    }
    vrk_cache_lock(cache);
    cache->counters->num_ooms++;
    vrk_cache_unlock(cache);
}
