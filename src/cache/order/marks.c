/* Marks. A stream's last use of a block is fenced at once, so that the block's own stream can
 * borrow it: wait for that fence on the device, and reuse the block with no wait on the host. */
#include "cache/order/order.h"

vrk_status vrk_use_mark(void *pointer, vrk_stream_state *stream)
{
    vrk_cache *cache = stream->cache;
    uint64_t now = ++cache->clock;
    VRK_TRY(vrk_fence_record(stream));
    vrk_block *block = vrk_find_live(cache, pointer);
    vrk_use *use = block ? vrk_use_add(block, stream, NULL) : NULL;
    if (!use) {
        return block ? vrk_fail_host_memory() : VRK_ERROR_INVALID_POINTER;
    }
    use->until = now;
    use->is_marked = true;
    use->is_recorded = false;
    return VRK_OK;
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

static bool can_borrow(const vrk_block *block, const vrk_heap *heap, size_t size)
{
    if (block->heap != heap || block->size < size) {
        return false;
    }
    for (const vrk_use *use = block->uses; use; use = use->next) {
        if (!use->is_marked || !fence_after(use)) {
            return false;
        }
    }
    return true;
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

bool vrk_borrow_marked(const vrk_heap *heap, size_t size)
{
    vrk_stream_state *own = heap->owner->stream;
    if (own->cache->marks_waiting == 0 || vrk_is_capturing_state(own) ||
        vrk_cache_is_host_visible(own->cache)) {
        return false;
    }
    VRK_LIST_EACH (vrk_stream_state, stream, &own->cache->streams, link) {
        VRK_LIST_EACH (vrk_use, use, &stream->waiting, link) {
            if (can_borrow(use->block, heap, size)) {
                return follow_fence(own, stream, fence_after(use)) == VRK_OK;
            }
        }
    }
    return false;
}
