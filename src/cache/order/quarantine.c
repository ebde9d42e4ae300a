#include "cache/order/quarantine.h"

#include "cache/order/order.h"

#include <stdlib.h>

enum {
    MOST_BLOCKS = 1024
};

vrk_status vrk_quarantine_admit(vrk_block *block)
{
    if (!vrk_use_add(block, NULL, NULL)) {
        return vrk_fail_host_memory();
    }
    vrk_cache_of(block)->quarantine.count++;
    vrk_cache_of(block)->quarantine.bytes += block->size;
    return VRK_OK;
}

static vrk_block *find_live_or_kept(const vrk_cache *cache, uintptr_t pointer)
{
    vrk_block *found = vrk_find_live(cache, (void *)pointer);
    const vrk_list *uses = &cache->quarantine.uses;
    for (vrk_list *link = uses->prev; !found && link != uses; link = link->prev) {
        vrk_block *kept = VRK_CONTAINER(link, vrk_use, link)->block;
        found = kept->pointer == pointer ? kept : NULL;
    }
    return found;
}

void vrk_add_to_note(vrk_cache *cache, uintptr_t pointer, uint32_t bits)
{
    vrk_cache_lock(cache);
    vrk_block *block = find_live_or_kept(cache, pointer);
    if (block) {
        block->note |= bits;
    }
    vrk_cache_unlock(cache);
}

/* The newest block stays even if it is over the limit by itself. */
static bool is_over(const vrk_cache *cache, size_t limit)
{
    size_t count = cache->quarantine.count;
    return count > (limit > 0) && (cache->quarantine.bytes > limit || count > MOST_BLOCKS);
}

bool vrk_quarantine_is_full(vrk_cache *cache)
{
    vrk_cache_lock(cache);
    bool is_full = is_over(cache, cache->settings.quarantine);
    vrk_cache_unlock(cache);
    return is_full;
}

/* Waits for all work that could touch the block, and tells whether none is left: a capture forbids
 * the wait, and a graph may yet be launched. */
static bool wait_for_users(vrk_cache *cache, const vrk_block *block)
{
    vrk_context *context = block->heap->owner->stream->context;
    while (cache->settings.context_sync && vrk_synchronize(cache, context) == VRK_OK) {
        const vrk_use *use = block->uses;
        while (use && !use->stream && (!use->graph || atomic_load(&use->graph->is_gone))) {
            use = use->next;
        }
        if (!use || use->graph) {
            return !use && !vrk_arena_is_held(block->heap->owner);
        }
        VRK_ASSERT(use->stream->context != context); /* its proof has ended all those uses */
        context = use->stream->context;
    }
    return false;
}

static vrk_status examine_unlocked(vrk_block_view view, vrk_examiner examiner)
{
    vrk_cache_unlock(view.cache);
    vrk_status status = examiner.examine(&view, examiner.data);
    vrk_cache_lock(view.cache);
    return status;
}

static void examine_kept(vrk_cache *cache, const vrk_block *block, vrk_examiner examiner)
{
    cache->calls_in_hand++;
    if (wait_for_users(cache, block) && !block->heap->owner->is_paused) {
        examine_unlocked(vrk_view_of(block), examiner);
    }
    cache->calls_in_hand--;
}

void vrk_quarantine_examine(vrk_cache *cache, uintptr_t pointer, vrk_examiner examiner)
{
    vrk_cache_lock(cache);
    const vrk_block *block = find_live_or_kept(cache, pointer);
    if (vrk_block_is(block, VRK_BLOCK_PENDING)) {
        examine_kept(cache, block, examiner);
    }
    vrk_cache_unlock(cache);
}

bool vrk_quarantine_evict(vrk_cache *cache, bool all, vrk_examiner examiner)
{
    bool has_evicted = false;
    vrk_cache_lock(cache);
    for (; is_over(cache, all ? 0 : cache->settings.quarantine); has_evicted = true) {
        vrk_use *oldest = VRK_CONTAINER(cache->quarantine.uses.next, vrk_use, link);
        examine_kept(cache, oldest->block, examiner);
        vrk_use_end(oldest);
    }
    vrk_cache_unlock(cache);
    return has_evicted;
}

vrk_status vrk_examine_noted(vrk_cache *cache, uint32_t bits, vrk_examiner examiner)
{
    vrk_block_list list = {0};
    const vrk_context *synchronized = NULL;
    vrk_cache_lock(cache);
    cache->calls_in_hand++;
    vrk_status status =
        cache->settings.context_sync
            ? vrk_list_blocks_at_event(cache, &list)
            : vrk_fail(VRK_ERROR_NOT_SUPPORTED, "memory cannot be checked with context_sync:False");
    for (vrk_block_copy *copy = list.blocks; status == VRK_OK && copy != list.blocks + list.count;
         copy++) {
        const vrk_block *block = copy->note & bits ? find_live_or_kept(cache, copy->pointer) : NULL;
        if (!block) {
            continue;
        }
        vrk_block_view view = vrk_view_of(block);
        status = view.context == synchronized ? VRK_OK : vrk_synchronize(cache, view.context);
        if (status == VRK_OK) {
            synchronized = view.context;
            status = examine_unlocked(view, examiner);
        }
        status = status == VRK_ERROR_CONTEXT_LOST ? VRK_OK : status;
    }
    cache->calls_in_hand--;
    vrk_cache_unlock(cache);
    free(list.blocks);
    return status;
}
