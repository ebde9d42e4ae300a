/* The uses that a program declares. A mark is a last use that is fenced at once, so that the
 * block's own stream can borrow it: wait for that fence on the device, and reuse the block with no
 * wait on the host. */
#include "cache/fast_path.h"
#include "cache/order/fences.h"

static vrk_status mark(void *pointer, vrk_stream_state *stream)
{
    vrk_fence *fence;
    VRK_TRY(vrk_fence_record(stream->cache, stream, false, &fence));
    vrk_block *block = vrk_find_live(stream->cache, pointer);
    vrk_use *use = block ? vrk_use_add(block, stream, NULL) : NULL;
    if (!use) {
        return block ? vrk_fail_host_memory() : VRK_ERROR_INVALID_POINTER;
    }
    vrk_use_stop_waiting(use);
    use->until = fence->stamp;
    use->is_recorded = false;
    if (use->until > vrk_stream_proven(stream)) { /* another thread may have proven it meanwhile */
        use->mark = fence;
        fence->references++;
        vrk_use_start_waiting(use);
    }
    return VRK_OK;
}

static vrk_status declare(vrk_stream_state *stream, void *pointer, bool is_last)
{
    vrk_block *block = vrk_find_live(stream->cache, pointer);
    if (!block) {
        return VRK_ERROR_INVALID_POINTER;
    }
    if (is_last && !vrk_is_capturing_state(stream) && !vrk_is_ordered_already(block, stream)) {
        return mark(pointer, stream);
    }
    VRK_TRY(vrk_use_record(block, stream));
    vrk_stream_answer(stream);
    return VRK_OK;
}

VRK_NOINLINE static bool record_and_unlock(vrk_cache *cache, vrk_block *block,
                                           vrk_stream_state *stream)
{
    bool is_done = vrk_use_record(block, stream) == VRK_OK;
    vrk_cache_unlock(cache);
    return is_done;
}

bool vrk_declare_use_fast(vrk_caller *caller, void *pointer, vrk_stream stream)
{
    vrk_cache *cache = caller->last_cache;
    if (VRK_UNLIKELY(!cache)) {
        return false;
    }
    vrk_stream_name name = vrk_name_for(caller, stream, vrk_identify(cache, caller, stream));
    vrk_cache_lock(cache);
    vrk_stream_state *state = vrk_stream_find(cache, name);
    vrk_block *block = vrk_find_live(cache, pointer);
    if (VRK_UNLIKELY(!block || !state || state->is_released || state->wants_fence)) {
        vrk_cache_unlock(cache);
        return false;
    }
    state->named_by = caller->thread;
    if (VRK_UNLIKELY(block->uses || state == block->heap->owner->stream ||
                     !cache->use_records.spare)) {
        return record_and_unlock(cache, block, state);
    }
    vrk_use_insert(cache, block, &block->uses, state, NULL)->is_recorded = true;
    vrk_cache_unlock(cache);
    return true;
}

vrk_status vrk_declare_use(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                           vrk_stream stream, bool is_last)
{
    vrk_cache *cache = vrk_cache_holding(allocator, caller, pointer);
    if (!cache) {
        return vrk_fail_for_pointer(allocator, pointer);
    }
    vrk_stream_state *state;
    VRK_TRY(vrk_stream_visit(cache, caller, stream, VRK_DEVICE_OF_STREAM, &state));
    vrk_status status = declare(state, pointer, is_last);
    vrk_stream_leave(state);
    return status == VRK_ERROR_INVALID_POINTER ? vrk_fail_for_pointer(allocator, pointer) : status;
}

static bool can_borrow(const vrk_block *block, const vrk_heap *heap, size_t size)
{
    const vrk_use *use = block->heap == heap && block->size >= size ? block->uses : NULL;
    while (use && use->mark && use->next) {
        use = use->next;
    }
    return use && use->mark;
}

/* Once `own` waits for the mark, its own order covers the use. */
static bool follow_mark(vrk_stream_state *own, vrk_use *use)
{
    vrk_cache *cache = own->cache;
    vrk_status status;
    /* Out of its lists, the use is this thread's alone. */
    vrk_list_remove(&use->link);
    vrk_list_remove(&use->own_link);
    cache->calls_in_hand++;
    VRK_UNLOCKED(cache, status =, order_after, own->context, own->handle, use->mark->event);
    cache->calls_in_hand--;
    if (status == VRK_OK) {
        use->block->pending_since = ++cache->clock;
    }
    if (status == VRK_OK || use->until <= vrk_stream_proven(use->stream)) {
        vrk_use_end(use);
        return true;
    }
    vrk_use_start_waiting(use);
    return false;
}

bool vrk_borrow_marked(const vrk_heap *heap, size_t size)
{
    vrk_arena *arena = heap->owner;
    if (arena->stream->kind != VRK_PLAIN_STATE || vrk_cache_is_host_visible(arena->stream->cache)) {
        return false;
    }
    size_t budget = vrk_search_budget(size);
    VRK_LIST_ROTATE (vrk_use, use, &arena->marks, own_link, budget) {
        if (can_borrow(use->block, heap, size)) {
            return follow_mark(arena->stream, use);
        }
    }
    return false;
}
