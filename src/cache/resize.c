/* Changing a block's size in place. It grows by taking the free block after it, and shrinks by
 * freeing its tail as a block of its own. Neither counts as an allocation or a free. */
#include "cache/fast_path.h"
#include "cache/supply/supply.h"

static size_t size_needed(const vrk_block *block, size_t requested)
{
    return vrk_round_up(block->pointer - block->address + requested, VRK_BLOCK_UNIT);
}

/* Debug mode's guards are no longer where it put them. */
static void set_requested(vrk_block *block, size_t requested)
{
    vrk_counters *counters = block->heap->counters;
    vrk_gauges *gauges = block->heap->gauges;
    VRK_FALL(counters, gauges, requested_bytes, vrk_excess(block->requested, requested));
    VRK_RISE(counters, gauges, requested_bytes, vrk_excess(requested, block->requested));
    block->requested = requested;
    block->note &= ~(uint32_t)VRK_BLOCK_GUARDED;
}

/* Makes up for a block that is about to be counted in, or has just been counted out. */
static void correct_counts(const vrk_heap *heap, bool is_coming)
{
    vrk_counters *counters = heap->counters;
    vrk_gauges *gauges = heap->gauges;
    vrk_gauge *pairs[][2] = {{&gauges->allocation, &counters->all.allocation},
                             {&gauges->active, &counters->all.active}};
    for (size_t i = 0; i < (counters->pending_blocks ? 2U : 1U); i++) {
        (is_coming ? vrk_gauge_fall : vrk_gauge_lift)(pairs[i][0], 1);
        (is_coming ? vrk_gauge_fall : vrk_gauge_lift)(pairs[i][1], 1);
        pairs[i][0]->risen -= is_coming;
    }
}

static void absorb_next(vrk_cache *cache, vrk_block *block)
{
    vrk_table_unlink(vrk_table_find(&cache->live, block->next->pointer), block->next);
    vrk_block_absorb_next(&cache->block_records, block);
}

static vrk_status copy_uses(const vrk_block *from, vrk_block *to)
{
    for (const vrk_use *use = from->uses; use; use = use->next) {
        vrk_use *copy = vrk_use_add(to, use->stream, use->graph);
        if (!copy) {
            return vrk_fail_host_memory();
        }
        copy->is_recorded = use->is_recorded;
        copy->is_provisional = use->is_provisional;
    }
    return VRK_OK;
}

/* While the tail's users are found, neither part can be freed or resized. */
static vrk_status cut_tail(vrk_cache *cache, vrk_caller *caller, vrk_block *block, size_t size,
                           size_t requested)
{
    if (!vrk_cache_reserve_blocks(cache, 1)) {
        return vrk_fail_host_memory();
    }
    size_t before = block->requested;
    vrk_block *tail = vrk_block_split(&cache->block_records, block, size);
    tail->state = VRK_BLOCK_LIVE;
    tail->flags = block->flags | VRK_BLOCK_CUT_OFF | VRK_BLOCK_BEING_FREED;
    tail->flags &= (uint8_t)~VRK_BLOCK_OVERSIZE;
    tail->pointer = tail->address;
    tail->requested = 0;
    tail->note = 0;
    tail->uses = NULL;
    vrk_table_add(&cache->live, tail);
    set_requested(block, requested);
    vrk_block_take_in_hand(cache, block);
    vrk_freeing f = {
        .cache = cache, .caller = caller, .block = tail, .own = block->heap->owner->stream};
    uint64_t now = ++cache->clock;
    vrk_status status = copy_uses(block, tail);
    status = status == VRK_OK ? vrk_find_users(&f) : status;
    vrk_block_let_go(cache, block);
    if (status != VRK_OK) {
        while (tail->uses) {
            vrk_use_end(tail->uses);
        }
        absorb_next(cache, block);
        set_requested(block, before);
        return status;
    }
    vrk_block_retire(tail, now);
    correct_counts(block->heap, false);
    return VRK_OK;
}

static vrk_status shrink(const vrk_search *search, vrk_caller *caller, vrk_block *block,
                         size_t requested)
{
    vrk_arena *arena = search->arena;
    if (block->size - search->size < search->heap->smallest_tail ||
        block->flags & VRK_BLOCK_ALIASED) {
        set_requested(block, requested);
        return VRK_OK;
    }
    VRK_TRY(cut_tail(search->cache, caller, block, search->size, requested));
    if (arena->style->has_own_arena) {
        vrk_arena_loosen(arena);
        /* A simulated stream has no handle that could have died. */
        if (search->cache->driver->is_simulated) {
            vrk_stream_answer(arena->stream);
        }
        vrk_release_loose(search->cache);
    }
    return VRK_OK;
}

/* The first part of the block's own old tail that is in the way, and still waits for someone. */
static const vrk_block *busy_tail(const vrk_search *search)
{
    const vrk_block *block = vrk_resized_block(search);
    for (const vrk_block *tail = block ? block->next : NULL;
         tail && tail->address < block->address + search->size; tail = tail->next) {
        if (tail->state == VRK_BLOCK_PENDING) {
            return tail;
        }
    }
    return NULL;
}

/* The cut left a fence wherever it could, so the context is seldom synchronised. */
static vrk_status await_old_tail(const vrk_search *search)
{
    vrk_waiter waiter = {.cache = search->cache};
    bool has_news = true;
    for (const vrk_block *tail; (tail = busy_tail(search));) {
        if (!tail->uses->stream || !has_news) {
            return vrk_fail(VRK_ERROR_CAPTURE,
                            "the block cannot grow yet, as a graph may use the bytes that were cut "
                            "off it, or a capture keeps their work from being waited for");
        }
        VRK_TRY(vrk_wait_for_memory(&waiter, &has_news));
    }
    return VRK_OK;
}

static vrk_status find_room(vrk_search *search)
{
    const vrk_style *style = search->arena->style;
    /* What is free in a graph's arena is the graph's scratch memory. */
    if (style->own_segment_unit || (!style->has_own_arena && vrk_arena_is_held(search->arena))) {
        return vrk_fail_to_grow();
    }
    if (vrk_search_fit(search)) {
        return VRK_OK;
    }
    VRK_TRY(vrk_cache_poll(search->cache, vrk_search_budget(search->size)));
    VRK_TRY(style->has_own_arena ? await_old_tail(search) : VRK_OK);
    if (vrk_search_fit(search)) {
        return VRK_OK;
    }
    return style->backing->is_expandable ? vrk_grow_somehow(search) : vrk_fail_to_grow();
}

static vrk_status extend(vrk_search *search, size_t requested)
{
    VRK_TRY(find_room(search));
    vrk_cache *cache = search->cache;
    vrk_block *block = vrk_resized_block(search);
    vrk_block *next = search->found;
    if (block->size < search->size) {
        if (!vrk_cache_reserve_blocks(cache, 1)) {
            return vrk_fail_host_memory();
        }
        correct_counts(search->heap, true);
        vrk_hand_out(cache, search->heap, next, search->size - block->size, 0, next->address);
        absorb_next(cache, block);
    }
    set_requested(block, requested);
    return VRK_OK;
}

static vrk_status resize(vrk_search *search, vrk_caller *caller, vrk_block *block, size_t requested)
{
    const vrk_arena *arena = search->arena;
    if (arena->max_size && requested > arena->max_size) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "the block cannot grow to %zu bytes, as its max_size is %zu", requested,
                        arena->max_size);
    }
    if (arena->style->is_exportable && requested != block->requested) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                        "an exportable block cannot be resized, as others map it by its size");
    }
    /* With caching off, the driver's allocation ends where the request did. */
    if (requested > VRK_REQUEST_MAX || (!arena->style->is_cached && requested > block->requested)) {
        return vrk_fail_to_grow();
    }
    search->size = size_needed(block, requested);
    return search->size <= block->size ? shrink(search, caller, block, requested)
                                       : extend(search, requested);
}

vrk_status vrk_resize_block(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                            size_t size, vrk_shortage *shortage)
{
    vrk_thread_for(allocator, caller, NULL);
    vrk_captures_refresh(&allocator->captures);
    vrk_block *block = vrk_lock_block(allocator, caller, pointer);
    if (!block) {
        return vrk_fail_for_pointer(allocator, pointer);
    }
    vrk_arena *arena = block->heap->owner;
    vrk_search search = {.cache = arena->stream->cache,
                         .caller = caller,
                         .pool = arena->tenant ? arena->tenant->pool : NULL,
                         .stream = arena->stream,
                         .resized = pointer,
                         .arena = arena,
                         .heap = block->heap,
                         .may_wait = true,
                         .is_expandable = block->heap->is_expandable,
                         .needed = size};
    size_t before = block->requested;
    vrk_status status = vrk_pool_begin_search(search.pool);
    if (status == VRK_OK) {
        arena->references++;
        status = resize(&search, caller, block, size);
        arena->references--;
        vrk_pool_end_search(search.pool);
    }
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        *shortage = vrk_shortage_of(&search, size - before);
        shortage->block_size = shortage->requested;
    }
    vrk_cache_unlock(search.cache);
    return status == VRK_ERROR_INVALID_POINTER ? vrk_fail_for_pointer(allocator, pointer) : status;
}
