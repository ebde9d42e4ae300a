/* Giving idle memory back to the driver: whole fixed segments, and whole pages of ranges. */
#include "cache/supply/supply.h"

typedef struct reclaim_pass {
    vrk_reclaim_rule rule;
    bool may_unmap;
    size_t bytes;
    vrk_list leaving;
} reclaim_pass;

static bool covers_heap(const reclaim_pass *pass, const vrk_heap *heap)
{
    const vrk_reclaim_rule *rule = &pass->rule;
    return !vrk_arena_is_held(heap->owner) &&
           (pass->may_unmap || rule->risks_captures || !heap->is_expandable) &&
           (rule->takes_all || rule->takes_paused || !heap->owner->is_paused) &&
           (!rule->only_tenant || heap->owner->tenant == rule->only_tenant) &&
           (!rule->only_context || heap->owner->stream->context == rule->only_context) &&
           (!rule->only_if || rule->only_if(heap));
}

static void pick_from_heap(reclaim_pass *pass, vrk_heap *heap)
{
    if (!covers_heap(pass, heap)) {
        return;
    }
    for (vrk_block *block = vrk_next_releasable(heap, NULL), *next;
         block && pass->bytes < pass->rule.goal; block = next) {
        next = vrk_next_releasable(heap, block);
        if ((vrk_block_is_idle(block) || pass->rule.claimant) &&
            block->size >= pass->rule.smallest &&
            (pass->rule.takes_all || !vrk_block_is_reserve(block)) &&
            (!pass->rule.freed_before || block->freed_at < pass->rule.freed_before) &&
            (block = heap->owner->style->backing->take_out(block, pass->rule.goal - pass->bytes))) {
            pass->bytes += heap->owner->is_paused ? 0 : block->size;
            block->segment->is_reserve = false;
            vrk_list_append(&pass->leaving, &block->link);
        }
    }
}

static void pick_from_all_but(reclaim_pass *pass, vrk_cache *cache, const vrk_heap *last)
{
    size_t steps = 0;
    VRK_EACH_ARENA_IN_TURNS (arena, cache, &steps) {
        for (vrk_heap *heap = arena->heaps; heap < arena->heaps + 2; heap++) {
            if (heap != last && heap != pass->rule.spared_heap) {
                pick_from_heap(pass, heap);
            }
        }
    }
}

static bool await_idle(const vrk_search *claimant, const vrk_block *block)
{
    if (!vrk_block_is_idle(block)) {
        vrk_wait_for_proof(block->heap->owner->stream, claimant->named);
    }
    return vrk_block_is_idle(block);
}

/* It is a whole segment, or pages, so no count of split blocks changes. */
static void put_back(vrk_cache *cache, vrk_block *block)
{
    int merges;
    vrk_heap_give(block->heap, &cache->block_records, block,
                  vrk_block_latest_free(block, block->freed_at), &merges);
}

vrk_status vrk_cache_retry_releases(vrk_cache *cache)
{
    vrk_cache_unlock(cache);
    vrk_captures_prune(&cache->allocator->captures);
    bool may_unmap = vrk_lockout_begin(cache->allocator, VRK_EVERY_DEVICE);
    vrk_status status =
        cache->driver->ops.retry_releases(cache->driver, may_unmap ? cache->device : VRK_NO_DEVICE);
    if (may_unmap) {
        vrk_lockout_end(cache->allocator);
    }
    vrk_cache_lock(cache);
    return status;
}

size_t vrk_reclaim(vrk_cache *cache, vrk_reclaim_rule rule)
{
    VRK_ASSERT_HELD(&cache->growth);
    reclaim_pass pass = {.rule = rule};
    pass.rule.goal = rule.goal ? rule.goal : SIZE_MAX;
    vrk_list_init(&pass.leaving);
    if (cache->range_count > 0) {
        vrk_cache_unlock(cache);
        pass.may_unmap = vrk_lockout_begin(cache->allocator, VRK_EVERY_DEVICE);
        vrk_cache_lock(cache);
    }
    vrk_heap *last = rule.only_heap ? rule.only_heap : rule.last_heap;
    if (!rule.only_heap) {
        pick_from_all_but(&pass, cache, last);
    }
    if (last) {
        pick_from_heap(&pass, last);
    }
    VRK_LIST_EACH (vrk_block, block, &pass.leaving, link) {
        VRK_ASSERT(block->state == VRK_BLOCK_LEAVING);
        if (rule.claimant && !await_idle(rule.claimant, block)) {
            pass.bytes -= block->size;
            put_back(cache, block);
        } else {
            block->heap->owner->style->backing->release(block);
        }
    }
    if (pass.may_unmap) {
        vrk_cache_unlock(cache);
        vrk_lockout_end(cache->allocator);
        vrk_cache_lock(cache);
    }
    return pass.bytes;
}
