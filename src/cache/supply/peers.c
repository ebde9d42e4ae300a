/* Letting other devices use a cache's memory. */
#include "cache/supply/aliases.h"
#include "heap/pages.h"

/* The growth mutex keeps the range and its pages as they are, and with them the range's heap. */
static vrk_status grant_range(vrk_cache *cache, const vrk_heap *heap, const vrk_segment *range,
                              uint64_t peer)
{
    vrk_status status = VRK_OK;
    VRK_EACH_RUN (run, range, vrk_span_of(range), SIZE_MAX, cache->granule) {
        if (status == VRK_OK) {
            VRK_UNLOCKED(cache, status =, grant, heap->owner->stream->context, run.address,
                         run.size, peer);
        }
    }
    return status == VRK_ERROR_OUT_OF_MEMORY
               ? vrk_fail(VRK_ERROR_DRIVER, "the driver has no memory for the peer's page tables")
               : status;
}

static vrk_status grant_all_ranges(vrk_cache *cache, uint64_t peers)
{
    vrk_cache_prune(cache);
    VRK_EACH_HEAP (heap, cache) {
        VRK_LIST_WALK (vrk_segment, range, &heap->segments, link) {
            if (range->granules && !heap->owner->is_paused) {
                VRK_TRY(grant_range(cache, heap, range, peers));
            }
        }
        for (const vrk_segment *range = NULL;
             heap->is_large && (range = vrk_next_alias_range(heap->owner, range));) {
            VRK_TRY(grant_range(cache, heap, range, peers));
        }
    }
    return VRK_OK;
}

/* A plain copy to a device with no path goes through the host, which works for fixed segments
 * alone. */
vrk_status vrk_open_pages(vrk_cache *cache)
{
    uint64_t peers = 0;
    bool all_reach = true;
    for (int peer = 0; peer < cache->driver->device_count; peer++) {
        bool reaches = true;
        vrk_status status = VRK_OK;
        if (peer != cache->device) {
            VRK_UNLOCKED(cache, status =, can_reach, cache->device, peer, &reaches);
        }
        VRK_TRY(status);
        peers |= (uint64_t)reaches << peer;
        all_reach &= reaches;
    }
    if (cache->range_count > 0) {
        VRK_TRY(grant_all_ranges(cache, peers));
    }
    cache->page_peers = peers;
    return all_reach
               ? VRK_OK
               : vrk_give_up_expanding(cache, "another GPU has no path to its pages, so copies "
                                              "would fail. Hide it with CUDA_VISIBLE_DEVICES");
}

vrk_status vrk_cache_add_peer(vrk_cache *cache, int peer)
{
    vrk_driver *driver = cache->driver;
    VRK_TRY(driver->ops.enable_peer(driver, cache->device, peer));
    uint64_t bit = (uint64_t)1 << peer;
    vrk_cache_lock(cache);
    vrk_cache_begin_growth(cache);
    vrk_status status = grant_all_ranges(cache, bit);
    cache->peers |= status == VRK_OK ? bit : 0;
    vrk_cache_end_growth(cache);
    vrk_cache_unlock(cache);
    return status;
}

vrk_status vrk_allocator_open_pages(vrk_allocator *allocator)
{
    allocator->opens_pages = true; /* for the caches that have no pages yet */
    vrk_status status = VRK_OK;
    for (vrk_cache *cache = allocator->caches; cache; cache = cache->next) {
        vrk_cache_lock(cache);
        vrk_cache_begin_growth(cache);
        vrk_status opened = cache->range_count > 0 ? vrk_open_pages(cache) : VRK_OK;
        status = opened == VRK_OK || cache->cannot_expand ? status : opened;
        vrk_cache_end_growth(cache);
        vrk_cache_unlock(cache);
    }
    return status;
}
