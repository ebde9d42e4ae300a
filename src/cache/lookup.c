/* From a pointer to its block, and what to say when it has none. */
#include "cache/internal.h"

vrk_block *vrk_find_live(const vrk_cache *cache, const void *pointer)
{
    vrk_block *block = *vrk_table_find(&cache->live, (uintptr_t)pointer);
    return block && !(block->flags & VRK_BLOCK_BEING_FREED) ? block : NULL;
}

static vrk_block *lock_in(vrk_cache *cache, const void *pointer)
{
    vrk_cache_lock(cache);
    vrk_block *block = vrk_find_live(cache, pointer);
    if (!block) {
        vrk_cache_unlock(cache);
    }
    return block;
}

vrk_block *vrk_lock_block(vrk_allocator *allocator, const vrk_caller *caller, const void *pointer)
{
    vrk_block *block = caller->cache ? lock_in(caller->cache, pointer) : NULL;
    for (vrk_cache *cache = allocator->caches; cache && !block; cache = cache->next) {
        block = cache == caller->cache ? NULL : lock_in(cache, pointer);
    }
    return block;
}

static vrk_block *block_around(const vrk_cache *cache, uintptr_t address)
{
    for (vrk_heap *heap = vrk_cache_next_heap(cache, NULL); heap;
         heap = vrk_cache_next_heap(cache, heap)) {
        VRK_LIST_EACH (vrk_segment, segment, &heap->segments, link) {
            if (address - segment->address >= segment->size) {
                continue;
            }
            vrk_block *block = segment->first;
            while (vrk_block_end(block) <= address) {
                block = block->next;
            }
            return block;
        }
    }
    return NULL;
}

vrk_block *vrk_lock_block_around(vrk_allocator *allocator, const void *pointer)
{
    for (vrk_cache *cache = allocator->caches; cache; cache = cache->next) {
        vrk_cache_lock(cache);
        vrk_block *block = block_around(cache, (uintptr_t)pointer);
        if (block) {
            return block;
        }
        vrk_cache_unlock(cache);
    }
    return NULL;
}

vrk_status vrk_fail_for_pointer(vrk_allocator *allocator, const void *pointer)
{
    const vrk_block *locked = vrk_lock_block_around(allocator, pointer);
    if (!locked) {
        return vrk_fail(VRK_ERROR_INVALID_POINTER,
                        "%p is not vramkeep's: it came from another allocator, or was freed and "
                        "its memory returned to the driver",
                        pointer);
    }
    vrk_block block = *locked;
    vrk_cache_unlock(vrk_cache_of(locked));
    if (block.state != VRK_BLOCK_LIVE || (uintptr_t)pointer <= block.pointer) {
        return vrk_fail(VRK_ERROR_INVALID_POINTER,
                        "%p is in vramkeep's cache, and not allocated: it was probably freed "
                        "already",
                        pointer);
    }
    return vrk_fail(VRK_ERROR_INVALID_POINTER,
                    "%p is an interior pointer, %zu bytes into the allocation of %zu bytes at %p",
                    pointer, (uintptr_t)pointer - block.pointer, block.requested,
                    (void *)block.pointer);
}
