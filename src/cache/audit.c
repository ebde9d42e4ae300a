/* The full consistency check: recounts a cache from its blocks, and compares. */
#include "cache/supply/aliases.h"
#include "heap/pages.h"

#define DECLARE_SUM(name, ...) size_t name;
typedef struct sums {
    VRK_STAT_FAMILIES(DECLARE_SUM)
} sums;

static const char *audit_uses(const vrk_block *block)
{
    if (block->state == VRK_BLOCK_PENDING && !block->uses) {
        return "a block is pending on nothing";
    }
    for (const vrk_use *use = block->uses; use; use = use->next) {
        if (use->block != block || *use->place != use ||
            vrk_list_is_empty(&use->link) != (block->state == VRK_BLOCK_LIVE && !use->mark)) {
            return "a use is in the wrong list";
        }
    }
    return NULL;
}

static const char *audit_pages(const vrk_cache *cache, const vrk_block *block)
{
    const vrk_segment *range = block->segment;
    size_t first = (block->address - range->address) / cache->granule;
    size_t last = (vrk_block_end(block) - 1 - range->address) / cache->granule;
    bool is_vacant = block->state == VRK_BLOCK_VACANT;
    if (is_vacant && (block->address | block->size) % cache->granule != 0) {
        return "a vacancy is not whole granules";
    }
    for (size_t i = first; i <= last; i++) {
        if ((range->granules[i].state == VRK_PAGE_NONE) != is_vacant) {
            return "the pages and the blocks disagree";
        }
    }
    return NULL;
}

static const char *count_block(const vrk_cache *cache, const vrk_block *block, sums *sum)
{
    bool is_expandable = block->heap->is_expandable;
    sum->reserved_bytes +=
        block->state == VRK_BLOCK_VACANT || block->segment->alias ? 0 : block->size;
    if (block->state == VRK_BLOCK_FREE && !is_expandable && !vrk_block_is_whole(block)) {
        sum->inactive_split++;
        sum->inactive_split_bytes += block->size;
    }
    if (block->state == VRK_BLOCK_LIVE) {
        sum->allocation++;
        sum->allocated_bytes += block->size;
        if (*vrk_table_find(&cache->live, block->pointer) != block) {
            return "a live block is not in the table";
        }
    }
    if (block->state == VRK_BLOCK_LIVE || block->state == VRK_BLOCK_PENDING) {
        sum->active++;
        sum->active_bytes += block->size;
        sum->requested_bytes += block->requested;
        if (block->pointer < block->address ||
            block->pointer + block->requested > vrk_block_end(block)) {
            return "a block does not hold its request";
        }
        const char *flaw = audit_uses(block);
        if (flaw) {
            return flaw;
        }
    }
    return is_expandable && !block->segment->alias ? audit_pages(cache, block) : NULL;
}

static const char *count_heap(const vrk_cache *cache, const vrk_heap *heap, sums *sum)
{
    const char *flaw = vrk_heap_audit(heap);
    VRK_LIST_EACH (vrk_segment, segment, &heap->segments, link) {
        sum->segment += !heap->is_expandable;
        for (const vrk_block *block = segment->first; block && !flaw; block = block->next) {
            flaw = count_block(cache, block, sum);
        }
    }
    return flaw;
}

static size_t pending_in(const sums by_size[2])
{
    return by_size[0].active_bytes + by_size[1].active_bytes - by_size[0].allocated_bytes -
           by_size[1].allocated_bytes;
}

static const char *count_arena(const vrk_cache *cache, const vrk_arena *arena, sums by_size[2])
{
    size_t reserved = by_size[0].reserved_bytes + by_size[1].reserved_bytes;
    size_t pending = pending_in(by_size);
    if (vrk_aliases_audit(arena)) {
        return vrk_aliases_audit(arena);
    }
    for (int i = 0; i < 2; i++) {
        size_t taken = by_size[i].active_bytes;
        const char *flaw = count_heap(cache, &arena->heaps[i], &by_size[i]);
        if (flaw || by_size[i].active_bytes != taken + arena->heaps[i].taken_bytes) {
            return flaw ? flaw : "a heap's total is wrong";
        }
    }
    if (by_size[0].reserved_bytes + by_size[1].reserved_bytes != reserved + arena->reserved_bytes ||
        pending_in(by_size) != pending + arena->pending_bytes ||
        vrk_list_is_empty(&arena->donor_link) != (arena->reserved_bytes == 0)) {
        return "an arena's totals are wrong";
    }
    return NULL;
}

static size_t length_of(const vrk_list *list)
{
    size_t length = 0;
    for (const vrk_list *link = list->next; link != list; link = link->next) {
        length++;
    }
    return length;
}

/* A use that is not in these lists would wait for ever. */
static const char *audit_stream(const vrk_stream_state *stream)
{
    size_t fences = length_of(&stream->fences);
    if (fences != stream->fence_count || vrk_list_is_empty(&stream->fenced_link) != (fences == 0)) {
        return "a stream's count of fences is wrong";
    }
    const vrk_use *first = VRK_LIST_FIRST(&stream->waiting, vrk_use, link);
    if (first &&
        (first->until <= vrk_stream_proven(stream) || vrk_list_is_empty(&stream->waiter_link))) {
        return "a use waits for a proof that will not reach it";
    }
    return NULL;
}

static bool adds_up(const vrk_tenant *tenant)
{
    size_t allocated = 0;
    size_t reserved = 0;
    VRK_LIST_EACH (vrk_arena, arena, &tenant->arenas, tenant_link) {
        allocated += arena->reserved_bytes - vrk_arena_free_bytes(arena) - arena->pending_bytes;
        reserved += arena->is_paused ? 0 : arena->reserved_bytes;
    }
    return allocated == vrk_gauge_now(&tenant->allocated) &&
           reserved == vrk_gauge_now(&tenant->reserved);
}

static const char *compare(vrk_counters *counters, const sums by_size[2])
{
    vrk_counters_catch_up(counters);
#define COMPARE(name, ...)                                                         \
    if (vrk_gauge_now(&counters->by_size[0].name) != by_size[0].name ||            \
        vrk_gauge_now(&counters->by_size[1].name) != by_size[1].name ||            \
        vrk_gauge_now(&counters->all.name) != by_size[0].name + by_size[1].name) { \
        return "the statistic " #name " is wrong";                                 \
    }
    VRK_STAT_FAMILIES(COMPARE)
    return NULL;
}

static const char *audit_blocks(vrk_cache *cache)
{
    sums running[2] = {{0}, {0}};
    sums paused[2] = {{0}, {0}};
    size_t fenced = 0;
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        fenced += stream->fence_count > 0;
        if (audit_stream(stream)) {
            return audit_stream(stream);
        }
        VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
            const char *flaw = count_arena(cache, arena, arena->is_paused ? paused : running);
            if (flaw) {
                return flaw;
            }
        }
    }
    if (fenced != cache->fenced_count) {
        return "the count of fenced streams is wrong";
    }
    VRK_LIST_EACH (vrk_tenant, tenant, &cache->tenants, link) {
        if (!adds_up(tenant)) {
            return "a pool's totals are wrong";
        }
    }
    const char *flaw = compare(cache->counters, running);
    return flaw ? flaw : compare(&cache->paused_counters, paused);
}

/* ---- Records and references, which a slip would leak ---- */

typedef struct census {
    size_t streams, segments, blocks, uses, fences;
    size_t stream_references, fence_references; /* that are called for, less those that are held */
    size_t unfenced_bytes;                      /* the streams', less their contexts' */
    size_t due, waiters;                        /* that are linked, less those that are listed */
    size_t pending[2];                          /* running, paused */
    size_t oversize_segments, oversize_blocks;
    size_t calls;
} census;

static size_t records_out(const vrk_slab *slab)
{
    size_t count = slab->capacity;
    for (void *item = slab->spare; item && count != SIZE_MAX; count--) {
        memcpy(&item, item, sizeof item);
    }
    return count;
}

static void tally_block(const vrk_block *block, census *found)
{
    found->blocks++;
    found->pending[block->heap->owner->is_paused] += block->state == VRK_BLOCK_PENDING;
    found->oversize_blocks += block->state == VRK_BLOCK_LIVE && block->flags & VRK_BLOCK_OVERSIZE;
    for (const vrk_use *use = vrk_block_is_taken(block) ? block->uses : NULL; use;
         use = use->next) {
        found->uses++;
        found->stream_references += use->stream != NULL;
        if (use->mark) {
            /* A fence that could not be read has left its stream's list, and is the mark's alone.
             */
            bool is_listed = use->mark->references > 1;
            found->fence_references += is_listed;
            found->fences += !is_listed;
        }
    }
}

static void tally_arena(const vrk_arena *arena, census *found)
{
    size_t max_split = arena->stream->cache->settings.max_split_size;
    found->calls += arena->references;
    for (const vrk_use *hold = arena->graph_holds; hold; hold = hold->next) {
        found->uses++;
    }
    for (const vrk_heap *heap = arena->heaps; heap < arena->heaps + 2; heap++) {
        VRK_LIST_EACH (vrk_segment, segment, &heap->segments, link) {
            found->segments++;
            found->oversize_segments += !heap->is_expandable && segment->size >= max_split;
            for (const vrk_block *block = segment->first; block; block = block->next) {
                tally_block(block, found);
            }
        }
    }
}

static void tally_stream(const vrk_stream_state *stream, census *found)
{
    size_t is_member = !vrk_is_context_state(stream);
    found->streams += is_member;
    found->stream_references += is_member - stream->references;
    found->unfenced_bytes += stream->unfenced_bytes - stream->all_unfenced_bytes;
    found->due += !vrk_list_is_empty(&stream->due_link);
    found->waiters += !vrk_list_is_empty(&stream->waiter_link) - length_of(&stream->waiters);
    found->calls += stream->handle_users + stream->is_polled;
    VRK_LIST_EACH (vrk_fence, fence, &stream->fences, link) {
        found->fences++;
        found->fence_references -= fence->references - 1;
    }
    for (const vrk_fence *fence = stream->spare_fences; fence; fence = fence->next_spare) {
        found->fences++;
    }
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        tally_arena(arena, found);
    }
}

static const char *audit_records(const vrk_cache *cache)
{
    census found = {0};
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        tally_stream(stream, &found);
    }
    const struct {
        size_t kept, found;
        const char *flaw;
    } balances[] = {
        {cache->calls_in_hand, 0, "a call has left something in hand"},
        {0, found.calls, "a call has not let go of an arena or a stream"},
        {records_out(&cache->segment_records), found.segments, "the segments' records are wrong"},
        {records_out(&cache->block_records), found.blocks, "the blocks' records are wrong"},
        {records_out(&cache->use_records), found.uses, "the uses' records are wrong"},
        {records_out(&cache->fence_records), found.fences, "the fences' records are wrong"},
        {0, found.stream_references, "the references to streams are wrong"},
        {0, found.fence_references, "the references to fences are wrong"},
        {0, found.unfenced_bytes, "the count of unfenced bytes is wrong"},
        {0, found.waiters, "a context's list of waiters is wrong"},
        {length_of(&cache->due), found.due, "the list of streams that are due a fence is wrong"},
        {cache->stream_count, found.streams, "the count of streams is wrong"},
        {cache->counters->pending_blocks, found.pending[0], "the count of pending blocks is wrong"},
        {cache->paused_counters.pending_blocks, found.pending[1],
         "the count of paused pending blocks is wrong"},
        {vrk_gauge_now(&cache->counters->oversize_segments), found.oversize_segments,
         "the statistic oversize_segments is wrong"},
        {vrk_gauge_now(&cache->counters->oversize_allocations), found.oversize_blocks,
         "the statistic oversize_allocations is wrong"},
    };
    for (size_t i = 0; i < VRK_COUNT(balances); i++) {
        if (balances[i].kept != balances[i].found) {
            return balances[i].flaw;
        }
    }
    return NULL;
}

const char *vrk_cache_audit(vrk_cache *cache)
{
    vrk_cache_lock(cache);
    const char *flaw = audit_blocks(cache);
    flaw = flaw ? flaw : audit_records(cache);
    vrk_cache_unlock(cache);
    return flaw;
}
