/* The slow path to allocate: choosing an arena, and what to try, in order, when it has no block. */
#include "cache/fast_path.h"
#include "cache/supply/supply.h"

/* Other streams can have this one's free segments only after a fence that only it can record. */
static vrk_status offer_free_segments(const vrk_search *search)
{
    const vrk_cache *cache = search->cache;
    vrk_stream_state *stream = search->stream;
    bool is_alone = cache->streams.next == cache->streams.prev;
    if (is_alone || search->capture || !search->arena->style->packs_segments ||
        stream->fence_count > 0 || !vrk_stream_has_unproven(stream)) {
        return VRK_OK;
    }
    vrk_status status = vrk_fence_record(stream);
    return vrk_is_fatal(status) ? status : VRK_OK;
}

/* Memory that the cache already holds, though not yet in this heap. */
static vrk_status recycle(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    VRK_TRY(vrk_cache_poll(cache));
    if (vrk_search_fit(search) || !cache->policy->shares_memory) {
        return VRK_OK;
    }
    while (vrk_borrow_marked(search->heap, search->size)) {
        if (vrk_search_fit(search)) {
            return VRK_OK;
        }
    }
    VRK_TRY(offer_free_segments(search));
    vrk_cache_begin_growth(cache);
    if (!vrk_search_fit(search)) {
        vrk_adopt_idle(search);
    }
    vrk_cache_end_growth(cache);
    return VRK_OK;
}

static vrk_status find_block(vrk_search *search)
{
    vrk_cache *cache = search->cache;
    if (!cache->policy->polls_first && vrk_search_fit(search)) {
        return VRK_OK;
    }
    VRK_TRY(recycle(search));
    if (search->found) {
        return VRK_OK;
    }
    VRK_TRY(vrk_collect_garbage(search));

    vrk_cache_begin_growth(cache);
    vrk_cache_prune(cache);
    vrk_status status = vrk_search_fit(search) ? VRK_OK : vrk_grow(search);
    vrk_cache_end_growth(cache);
    return status == VRK_ERROR_OUT_OF_MEMORY ? cache->policy->relieve_pressure(search) : status;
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
    if (search->size >= max_split && !search->heap->is_expandable &&
        block->size - size < cache->settings.max_non_split_rounding) {
        size = block->size;
    }
    vrk_hand_out(cache, search->heap, block, size, requested, aligned);
    if (block->size >= max_split) {
        block->flags |= VRK_BLOCK_OVERSIZE;
        vrk_gauge_rise(&cache->counters->oversize_allocations, 1);
    }
    vrk_notify_of_block(cache, VRK_EVENT_ALLOC, block);
    *pointer = (void *)aligned;
    return VRK_OK;
}

static vrk_status allocate_in_style(vrk_search *search, const vrk_style *style, size_t requested,
                                    const vrk_alloc_options *options, void **pointer)
{
    size_t padding = options->alignment > VRK_BASE_ALIGNMENT ? options->alignment : 0;
    bool is_guarded = search->cache->slow_path_reasons & VRK_SLOW_FOR_DEBUG &&
                      !(options->flags & VRK_ALLOC_SHAREABLE);
    size_t guard = is_guarded ? VRK_GUARD_SIZE : 0;
    search->arena = vrk_arena_for(search->stream, options->pool, style);
    if (!search->arena) {
        return vrk_fail_host_memory();
    }
    size_t guarded = requested + 2 * guard;
    search->size =
        padding + (style->own_segment_unit ? vrk_round_up(guarded, style->own_segment_unit)
                                           : vrk_block_size_for(guarded, &search->cache->settings));
    search->exact_size = guarded + padding;
    search->heap = &search->arena->heaps[search->size > VRK_SMALL_MAX];
    search->arena->searches++;
    vrk_status status = find_block(search);
    search->arena->searches--;
    return status == VRK_OK ? hand_out(search, requested, padding, guard, pointer) : status;
}

/* Lets the stream's next plain allocation take the fast path, if nothing else is due. */
static void open_fast_path(const vrk_search *search)
{
    const vrk_cache *cache = search->cache;
    vrk_arena *arena = search->arena;
    bool must_poll = cache->policy->polls_first && cache->fence_count > 0;
    if (arena->frees_fast && arena->pool == VRK_POOL_DEFAULT && !must_poll &&
        !search->stream->wants_fence && !search->stream->is_released &&
        arena->style == vrk_style_for(cache, false, 0)) {
        search->stream->fast_arena = arena;
    }
}

static vrk_status allocate_on(vrk_search *search, size_t size, const vrk_alloc_options *options,
                              void **pointer)
{
    if (search->stream->wants_fence) {
        vrk_status status = vrk_fence_record(search->stream);
        if (vrk_is_fatal(status)) {
            return status;
        }
    }
    const vrk_style *style = vrk_style_for(search->cache, search->capture, options->flags);
    vrk_status status = allocate_in_style(search, style, size, options, pointer);
    if (status == VRK_ERROR_NOT_SUPPORTED && style->backing->is_expandable) {
        status = allocate_in_style(search, &vrk_fixed_style, size, options, pointer);
    }
    if (status == VRK_OK) {
        open_fast_path(search);
    }
    return status;
}

static vrk_status choose_pool(vrk_allocator *allocator, vrk_caller *caller, vrk_pool *pool)
{
    if (*pool != VRK_POOL_DEFAULT) {
        return vrk_pools_check(allocator, *pool);
    }
    if (caller->pool != VRK_POOL_DEFAULT && vrk_pools_check(allocator, caller->pool) != VRK_OK) {
        caller->pool = VRK_POOL_DEFAULT;
    }
    *pool = caller->pool;
    return VRK_OK;
}

vrk_status vrk_allocate(vrk_allocator *allocator, vrk_caller *caller, size_t size,
                        vrk_stream stream, const vrk_alloc_options *options, void **pointer,
                        vrk_shortage *shortage)
{
    vrk_alloc_options chosen = *options;
    vrk_stream_state *state;
    VRK_TRY(choose_pool(allocator, caller, &chosen.pool));
    VRK_TRY(vrk_stream_enter(allocator, caller, stream, chosen.device, chosen.kind, &state));
    vrk_search search = {.cache = state->cache,
                         .stream = state,
                         .capture = vrk_is_capturing_state(state) ? state->capture : NULL,
                         .needed = size};
    search.may_wait = !(chosen.flags & VRK_ALLOC_NO_WAIT) && !search.capture;
    vrk_caller_remember(caller, search.cache);

    vrk_status status = size > VRK_REQUEST_MAX ? VRK_ERROR_OUT_OF_MEMORY
                                               : allocate_on(&search, size, &chosen, pointer);
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        *shortage = (vrk_shortage){.allocator = allocator,
                                   .cache = search.cache,
                                   .context = state->context,
                                   .stream = vrk_stream_number(state),
                                   .requested = size,
                                   .block_size = search.size,
                                   .needed = search.needed,
                                   .set_limit = search.cache->set_limit,
                                   .is_expandable = search.heap && search.heap->is_expandable,
                                   .met_limit = search.met_limit};
    }
    vrk_stream_leave(state);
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
