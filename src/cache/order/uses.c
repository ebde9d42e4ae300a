/* Uses: the claims of other streams, and of graphs, that keep a freed block from being reused. */
#include "cache/fast_path.h"
#include "cache/internal.h"

static vrk_use *find_or_add(vrk_block *block, vrk_stream_state *stream, vrk_capture *graph)
{
    vrk_use **link = &block->uses;
    for (; *link; link = &(*link)->next) {
        if ((*link)->stream == stream && (*link)->graph == graph) {
            return *link;
        }
    }
    vrk_slab *records = &vrk_cache_of(block)->use_records;
    if (!vrk_slab_reserve(records, 1)) {
        return NULL;
    }
    vrk_use *use = *link = vrk_slab_take(records);
    *use = (vrk_use){.block = block, .stream = stream, .graph = graph};
    vrk_list_init(&use->link);
    if (stream) {
        stream->references++;
    } else {
        vrk_capture_retain(graph);
    }
    block->flags |= VRK_BLOCK_HAS_USES;
    return use;
}

vrk_use *vrk_use_by_stream(vrk_block *block, vrk_stream_state *stream)
{
    return find_or_add(block, stream, NULL);
}

vrk_use *vrk_use_by_graph(vrk_block *block, vrk_capture *graph)
{
    return find_or_add(block, NULL, graph);
}

static void finish_free(vrk_cache *cache, vrk_block *block, uint64_t freed_at)
{
    /* In these arenas a block comes back only when nothing but the arena's pins can touch it. */
    bool is_idle = block->heap->owner->own_graph || vrk_cache_is_host_visible(cache);
    vrk_notify_of_block(cache, VRK_EVENT_FREE_COMPLETED, block, NULL);
    vrk_take_back(cache, block, vrk_block_latest_free(block, is_idle ? 0 : freed_at));
    vrk_counters_end_pending(cache->counters);
}

void vrk_use_end(vrk_use *use)
{
    vrk_block *block = use->block;
    vrk_cache *cache = vrk_cache_of(block);
    vrk_use **link = &block->uses;
    while (*link != use) {
        link = &(*link)->next;
    }
    *link = use->next;
    cache->marks_waiting -= use->is_marked && block->state == VRK_BLOCK_PENDING;
    vrk_list_remove(&use->link);
    if (use->stream) {
        use->stream->references--;
    }
    vrk_capture_release(use->graph);
    vrk_slab_give(&cache->use_records, use);
    if (block->state == VRK_BLOCK_PENDING && !block->uses) {
        block->heap->owner->pending_blocks--;
        finish_free(cache, block, block->pending_since);
    }
}

static void start_waiting(vrk_cache *cache, vrk_use *use)
{
    if (use->graph) {
        vrk_list_append(&cache->held, &use->link);
        return;
    }
    vrk_list *waiting = &use->stream->waiting;
    vrk_list *place = waiting->prev;
    while (place != waiting && VRK_CONTAINER(place, vrk_use, link)->until > use->until) {
        place = place->prev;
    }
    vrk_list_insert_after(place, &use->link);
    cache->marks_waiting += use->is_marked;
}

void vrk_block_retire(vrk_block *block, uint64_t now)
{
    vrk_cache *cache = vrk_cache_of(block);
    vrk_notify_of_block(cache, VRK_EVENT_FREE_REQUESTED, block, NULL);
    vrk_table_unlink(vrk_table_find(&cache->live, block->pointer), block);
    vrk_counters_begin_pending(cache->counters);
    vrk_count_freed(cache, block);
    vrk_gauge_fall(&cache->counters->oversize_allocations,
                   (block->flags & VRK_BLOCK_OVERSIZE) != 0);
    for (vrk_use *use = block->uses, *next; use; use = next) {
        next = use->next;
        use->until = use->until ? use->until : now;
        if (use->graph ? atomic_load(&use->graph->is_gone) : use->until <= use->stream->proven) {
            vrk_use_end(use);
        } else {
            start_waiting(cache, use);
        }
    }
    if (!block->uses) {
        finish_free(cache, block, now);
        return;
    }
    block->state = VRK_BLOCK_PENDING;
    block->pending_since = now;
    block->heap->owner->pending_blocks++;
}

static bool is_ordered_already(const vrk_block *block, const vrk_stream_state *stream)
{
    return stream == block->heap->owner->stream && !vrk_cache_is_host_visible(stream->cache);
}

/* The stream has been entered by the call under way. */
vrk_status vrk_use_record(vrk_block *block, vrk_stream_state *stream)
{
    bool is_alias = vrk_is_capturing_state(stream);
    bool is_ordered = is_ordered_already(block, stream);
    if (is_alias && !(is_ordered && vrk_arena_is_held_by(block->heap->owner, stream->capture)) &&
        !vrk_use_by_graph(block, stream->capture)) {
        return vrk_fail_host_memory();
    }
    if (is_ordered) {
        return VRK_OK;
    }
    vrk_use *use = vrk_use_by_stream(block, stream);
    if (!use) {
        return vrk_fail_host_memory();
    }
    use->until = 0;
    use->is_marked = false;
    use->is_recorded = !is_alias;
    return VRK_OK;
}

static vrk_status declare(vrk_stream_state *stream, void *pointer, bool is_last)
{
    vrk_cache *cache = stream->cache;
    vrk_block *block = vrk_find_live(cache, pointer);
    if (!block) {
        return VRK_ERROR_INVALID_POINTER;
    }
    if (!is_last || vrk_is_capturing_state(stream) || is_ordered_already(block, stream)) {
        return vrk_use_record(block, stream);
    }
    uint64_t now = ++cache->clock;
    VRK_TRY(vrk_fence_record(stream));
    block = vrk_find_live(cache, pointer);
    vrk_use *use = block ? vrk_use_by_stream(block, stream) : NULL;
    if (!use) {
        return block ? vrk_fail_host_memory() : VRK_ERROR_INVALID_POINTER;
    }
    use->until = now;
    use->is_marked = true;
    use->is_recorded = false;
    return VRK_OK;
}

vrk_status vrk_declare_use(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                           vrk_stream stream, bool is_last)
{
    const vrk_block *block = vrk_lock_block(allocator, caller, pointer);
    if (!block) {
        return vrk_fail_for_pointer(allocator, pointer);
    }
    vrk_cache *cache = vrk_cache_of(block);
    vrk_cache_unlock(cache);
    vrk_stream_state *state;
    VRK_TRY(vrk_stream_visit(cache, caller, stream, VRK_DEVICE_OF_STREAM, &state));
    vrk_status status = declare(state, pointer, is_last);
    vrk_stream_leave(state);
    return status == VRK_ERROR_INVALID_POINTER ? vrk_fail_for_pointer(allocator, pointer) : status;
}

static vrk_fence *fence_after(const vrk_use *use)
{
    VRK_LIST_EACH (vrk_fence, fence, &use->stream->fences, link) {
        if (fence->stamp >= use->until) {
            return fence;
        }
    }
    return NULL;
}

static bool can_borrow(const vrk_search *search, const vrk_block *block)
{
    if (block->heap != search->heap || block->size < search->size) {
        return false;
    }
    for (const vrk_use *use = block->uses; use; use = use->next) {
        if (!use->is_marked || !fence_after(use)) {
            return false;
        }
    }
    return true;
}

static const vrk_use *use_to_borrow(const vrk_search *search)
{
    VRK_LIST_EACH (vrk_stream_state, stream, &search->cache->streams, link) {
        VRK_LIST_EACH (vrk_use, use, &stream->waiting, link) {
            if (use->is_marked && can_borrow(search, use->block)) {
                return use;
            }
        }
    }
    return NULL;
}

/* Once `own` waits for the fence, its own order covers the marked uses before that fence. */
static vrk_status follow_fence(vrk_stream_state *own, vrk_stream_state *other, vrk_fence *fence)
{
    vrk_cache *cache = own->cache;
    vrk_status status;
    other->references++;
    fence->references++;
    VRK_UNLOCKED(cache, status =, order_after, own->context, own->handle, fence->event);
    VRK_LIST_EACH (vrk_use, use, &other->waiting, link) {
        if (status == VRK_OK && use->is_marked && use->until <= fence->stamp &&
            use->block->heap->owner->stream == own) {
            use->block->pending_since = ++cache->clock;
            vrk_use_end(use);
        }
    }
    vrk_fence_release(other, fence);
    other->references--;
    return status;
}

void vrk_borrow_marked(vrk_search *search)
{
    if (search->capture || vrk_cache_is_host_visible(search->cache)) {
        return;
    }
    while (search->cache->marks_waiting > 0 && !vrk_search_fit(search)) {
        const vrk_use *use = use_to_borrow(search);
        if (!use || follow_fence(search->stream, use->stream, fence_after(use)) != VRK_OK) {
            return;
        }
    }
}
