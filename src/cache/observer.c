/* Setting the observer, and letting its owner act between its events. */
#include "cache/order/order.h"

static void zero_notes(const vrk_cache *cache)
{
    for (vrk_block *block = NULL; (block = vrk_cache_next_block(cache, block));) {
        if (vrk_block_is_taken(block)) {
            block->note = 0;
        }
    }
}

void vrk_allocator_observe(vrk_allocator *allocator, vrk_observer observer)
{
    vrk_mutex_lock(&allocator->mutex);
    allocator->observer = observer;
    VRK_EACH_CACHE (cache, allocator) {
        vrk_cache_lock(cache);
        if (observer.keeps_notes && !cache->observer.keeps_notes) {
            zero_notes(cache);
        }
        cache->observer = observer;
        vrk_cache_unlock(cache);
    }
    vrk_mutex_unlock(&allocator->mutex);
}

void vrk_between_events(vrk_allocator *allocator, int device,
                        void (*action)(vrk_cache *cache, void *data), void *data)
{
    vrk_cache *cache = vrk_allocator_find_cache(allocator, device, VRK_MEMORY_DEVICE);
    if (!cache) {
        /* The device cannot get one while this is held. */
        vrk_mutex_lock(&allocator->mutex);
        cache = vrk_allocator_find_cache(allocator, device, VRK_MEMORY_DEVICE);
        if (!cache) {
            action(NULL, data);
        }
        vrk_mutex_unlock(&allocator->mutex);
    }
    if (cache) {
        vrk_cache_lock(cache);
        action(cache, data);
        vrk_cache_unlock(cache);
    }
}

void vrk_interrupt_at_event(vrk_cache *cache)
{
    cache->is_interrupted = true;
    vrk_cache_review(cache);
}
