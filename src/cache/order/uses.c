/* Uses: the other streams, and the graphs, that keep a freed block from being reused. */
#include "cache/order/order.h"

vrk_use *vrk_use_add(vrk_block *block, vrk_stream_state *stream, vrk_capture *graph)
{
    VRK_ASSERT(block->state == VRK_BLOCK_LIVE && !(stream && graph));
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
    } else if (graph) {
        vrk_capture_retain(graph);
    }
    block->flags |= VRK_BLOCK_HAS_USES;
    return use;
}

static void finish_free(vrk_block *block, uint64_t freed_at)
{
    /* In these arenas a block comes back only when nothing but a graph's hold can touch it. */
    bool is_idle = block->heap->owner->own_graph || vrk_cache_is_host_visible(vrk_cache_of(block));
    vrk_block_finish_free(block, is_idle ? 0 : freed_at);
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
    } else if (!use->graph) {
        cache->quarantine.count--;
        cache->quarantine.bytes -= block->size;
    }
    vrk_capture_release(use->graph);
    vrk_slab_give(&cache->use_records, use);
    if (block->state == VRK_BLOCK_PENDING && !block->uses) {
        block->heap->owner->pending_blocks--;
        finish_free(block, block->pending_since);
    }
}

static void start_waiting(vrk_cache *cache, vrk_use *use)
{
    if (!use->stream) {
        vrk_list_append(use->graph ? &cache->graph_uses : &cache->quarantine.uses, &use->link);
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
    vrk_block_begin_free(block);
    for (vrk_use *use = block->uses, *next; use; use = next) {
        next = use->next;
        use->until = use->until ? use->until : now;
        if (use->stream ? use->until <= use->stream->proven
                        : use->graph && atomic_load(&use->graph->is_gone)) {
            vrk_use_end(use);
        } else {
            start_waiting(cache, use);
        }
    }
    if (!block->uses) {
        finish_free(block, now);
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

vrk_status vrk_use_record(vrk_block *block, vrk_stream_state *stream)
{
    bool is_capturing = vrk_is_capturing_state(stream);
    bool is_ordered = is_ordered_already(block, stream);
    if (is_capturing &&
        !(is_ordered && vrk_arena_is_held_by(block->heap->owner, stream->capture)) &&
        !vrk_use_add(block, NULL, stream->capture)) {
        return vrk_fail_host_memory();
    }
    if (is_ordered) {
        return VRK_OK;
    }
    vrk_use *use = vrk_use_add(block, stream, NULL);
    if (!use) {
        return vrk_fail_host_memory();
    }
    use->until = 0;
    use->is_marked = false;
    use->is_recorded = !is_capturing;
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
    return vrk_use_mark(pointer, stream);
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
