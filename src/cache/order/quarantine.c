#include "cache/order/quarantine.h"

#include "cache/internal.h"

bool vrk_quarantine_admit(vrk_quarantine *quarantine, vrk_block *block)
{
    return vrk_use_by_graph(block, &quarantine->claimant) != NULL;
}

static vrk_use *claim_on(const vrk_quarantine *quarantine, const vrk_block *block)
{
    vrk_use *use = block->uses;
    while (use && use->graph != &quarantine->claimant) {
        use = use->next;
    }
    return use;
}

void vrk_quarantine_dismiss(vrk_quarantine *quarantine, vrk_block *block)
{
    vrk_use *claim = claim_on(quarantine, block);
    if (claim) {
        vrk_use_end(claim);
    }
}

bool vrk_quarantine_holds(const vrk_quarantine *quarantine, const vrk_block *block)
{
    return block->state == VRK_BLOCK_PENDING && claim_on(quarantine, block);
}

vrk_quarantine_roll vrk_quarantine_count(const vrk_quarantine *quarantine, const vrk_cache *cache)
{
    vrk_quarantine_roll roll = {0};
    VRK_LIST_EACH (vrk_use, use, &cache->held, link) {
        if (use->graph == &quarantine->claimant) {
            roll.oldest = roll.count++ ? roll.oldest : use->block;
            roll.bytes += use->block->size;
        }
    }
    return roll;
}

vrk_block *vrk_quarantine_find(const vrk_quarantine *quarantine, const vrk_cache *cache,
                               uintptr_t pointer)
{
    vrk_block *live = vrk_find_live(cache, (void *)pointer);
    for (vrk_list *link = cache->held.prev; !live && link != &cache->held; link = link->prev) {
        const vrk_use *use = VRK_CONTAINER(link, vrk_use, link);
        if (use->graph == &quarantine->claimant && use->block->pointer == pointer) {
            return use->block;
        }
    }
    return live;
}

static const vrk_use *other_use(const vrk_quarantine *quarantine, const vrk_block *block)
{
    const vrk_use *use = block->uses;
    while (use && use->graph &&
           (use->graph == &quarantine->claimant || atomic_load(&use->graph->is_gone))) {
        use = use->next;
    }
    return use;
}

bool vrk_quarantine_settle(const vrk_quarantine *quarantine, vrk_block *block)
{
    vrk_cache *cache = vrk_cache_of(block);
    vrk_context *context = block->heap->owner->stream->context;
    while (cache->settings.context_sync && vrk_synchronize(cache, context) == VRK_OK) {
        const vrk_use *use = other_use(quarantine, block);
        if (!use) {
            return !vrk_arena_is_held(block->heap->owner);
        }
        if (use->graph || use->stream->context == context) {
            break;
        }
        context = use->stream->context;
    }
    return false;
}
