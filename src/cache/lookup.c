/* From a pointer to its block, and what to say when it has none. */
#include "cache/internal.h"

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
    vrk_block *block = caller->last_cache ? lock_in(caller->last_cache, pointer) : NULL;
    for (vrk_cache *cache = allocator->caches; cache && !block; cache = cache->next) {
        block = cache == caller->last_cache ? NULL : lock_in(cache, pointer);
    }
    return block;
}

vrk_cache *vrk_cache_holding(vrk_allocator *allocator, const vrk_caller *caller,
                             const void *pointer)
{
    vrk_cache *only = allocator->caches;
    if (only && !only->next) {
        return only;
    }
    const vrk_block *block = vrk_lock_block(allocator, caller, pointer);
    vrk_cache *cache = block ? vrk_cache_of(block) : NULL;
    if (cache) {
        vrk_cache_unlock(cache);
    }
    return cache;
}

static vrk_block *block_in(const vrk_heap *heap, uintptr_t address, size_t *steps)
{
    VRK_LIST_EACH (vrk_segment, segment, &heap->segments, link) {
        ++*steps;
        if (address - segment->address < segment->size) {
            vrk_block *block = segment->first;
            while (vrk_block_end(block) <= address) {
                block = block->next;
            }
            return block;
        }
    }
    return NULL;
}

/* A debugger's call must not let go of the lock, as it might never get it back. */
static vrk_block *block_around(vrk_cache *cache, uintptr_t address, bool gives_turns)
{
    size_t steps = 0;
    for (vrk_arena *arena = NULL; (arena = vrk_cache_next_arena(cache, arena));) {
        if (gives_turns) {
            vrk_arena_give_turn(arena, &steps);
        }
        vrk_block *block = block_in(&arena->heaps[0], address, &steps);
        if (block || (block = block_in(&arena->heaps[1], address, &steps))) {
            return block;
        }
    }
    return NULL;
}

static vrk_block_view view_and_unlock(vrk_cache *cache, const vrk_block *block)
{
    vrk_block_view view = block ? vrk_view_of(block) : (vrk_block_view){0};
    vrk_cache_unlock(cache);
    return view;
}

bool vrk_is_live(vrk_allocator *allocator, const vrk_caller *caller, const void *pointer)
{
    const vrk_block *block = vrk_lock_block(allocator, caller, pointer);
    if (block) {
        vrk_cache_unlock(vrk_cache_of(block));
    }
    return block != NULL;
}

vrk_block_view vrk_view_live(vrk_allocator *allocator, const vrk_caller *caller,
                             const void *pointer)
{
    const vrk_block *block = vrk_lock_block(allocator, caller, pointer);
    return block ? view_and_unlock(vrk_cache_of(block), block) : (vrk_block_view){0};
}

vrk_block_view vrk_view_around(vrk_allocator *allocator, const void *address, bool *is_incomplete)
{
    vrk_block_view view = {0};
    for (vrk_cache *cache = NULL; !view.cache && (cache = vrk_next_cache(allocator, cache));) {
        if (!is_incomplete) {
            vrk_cache_lock(cache);
        } else if (!vrk_lock_unless_stuck(&cache->lock)) {
            *is_incomplete = true;
            continue;
        }
        view = view_and_unlock(cache, block_around(cache, (uintptr_t)address, !is_incomplete));
    }
    return view;
}

vrk_status vrk_fail_for_pointer(vrk_allocator *allocator, const void *pointer)
{
    vrk_block_view view = vrk_view_around(allocator, pointer, NULL);
    if (!view.cache) {
        return vrk_fail(VRK_ERROR_INVALID_POINTER,
                        "%p is not vramkeep's: it came from another allocator, or was freed and "
                        "its memory returned to the driver",
                        pointer);
    }
    vrk_block_copy block = view.block;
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
