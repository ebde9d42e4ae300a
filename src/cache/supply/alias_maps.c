/* Making aliases, and unmapping them. A page's memory goes back only when its last mapping does. */
#include "cache/supply/aliases.h"

#include <stdlib.h>

/* Of those with no block. More are kept only while their work is not known to have finished. */
enum {
    SPARE_ALIASES = 32,
    MOST_SPARE_ALIASES = 128
};

const vrk_segment *vrk_next_alias_range(const vrk_arena *arena, const vrk_segment *after)
{
    const vrk_list *link = after ? &VRK_CONTAINER(after, vrk_alias, range)->link : &arena->aliases;
    const vrk_alias *next = VRK_LIST_AFTER(&arena->aliases, link, vrk_alias, link);
    return next ? &next->range : NULL;
}

/* No work is using that part of the alias, and no new block can. */
static void unmap(const vrk_arena *arena, vrk_alias *alias, vrk_span part)
{
    vrk_cache *cache = arena->stream->cache;
    VRK_EACH_RUN (run, &alias->range, part, SIZE_MAX, cache->granule) {
        VRK_UNLOCKED(cache, , unmap, arena->stream->context, run, true);
        memset(run.granules, 0, run.size / cache->granule * sizeof *run.granules);
        alias->mapped_bytes -= run.size;
    }
}

static void destroy(const vrk_arena *arena, vrk_alias *alias)
{
    VRK_ASSERT(alias->blocks == 0);
    vrk_list_remove(&alias->link);
    unmap(arena, alias, vrk_span_of(&alias->range));
    if (alias->range.address) {
        VRK_UNLOCKED(arena->stream->cache, , unreserve, arena->stream->context,
                     alias->range.address, alias->range.size);
    }
    free(alias->range.granules);
    free(alias);
}

void vrk_aliases_forget(vrk_arena *arena, vrk_span pages)
{
    VRK_ASSERT_HELD(&arena->stream->cache->growth);
    VRK_LIST_EACH (vrk_alias, alias, &arena->aliases, link) {
        uintptr_t address = alias->range.address;
        for (size_t i = 0; i < alias->piece_count; address += alias->pieces[i++].home.size) {
            struct vrk_piece *piece = &alias->pieces[i];
            vrk_span gone = vrk_overlap(piece->home, pages);
            if (gone.size > 0) {
                piece->is_broken = true;
                unmap(arena, alias,
                      (vrk_span){address + (gone.address - piece->home.address), gone.size});
            }
        }
        if (alias->mapped_bytes == 0) {
            destroy(arena, alias);
        }
    }
}

/* False if too many are left. */
static bool drop_spare_aliases(vrk_arena *arena)
{
    size_t spare = 0;
    VRK_LIST_EACH (vrk_alias, alias, &arena->aliases, link) {
        if (alias->blocks > 0 || ++spare < SPARE_ALIASES) {
            continue;
        }
        if (alias->freed_at <= vrk_stream_proven(arena->stream)) {
            destroy(arena, alias);
            spare--;
        } else if (arena->stream->fence_count == 0) {
            vrk_stream_want_fence(arena->stream);
        }
    }
    return spare < MOST_SPARE_ALIASES;
}

/* The pages of the largest holes, ending with the smallest hole that has the rest. */
static size_t choose_pages(const vrk_search *search, const vrk_holes *holes, vrk_extent *chosen)
{
    size_t granule = search->cache->granule;
    size_t sizes[VRK_MOST_HOLES] = {0};
    for (size_t i = 0; i < holes->count; i++) {
        sizes[i] = vrk_range_pages_within(holes->items[i].block, SIZE_MAX, granule).size;
    }
    size_t count = 0;
    size_t wanted = search->size;
    do {
        size_t best = 0;
        for (size_t i = 1; i < holes->count; i++) {
            best = (sizes[best] >= wanted ? sizes[i] >= wanted && sizes[i] < sizes[best]
                                          : sizes[i] > sizes[best])
                       ? i
                       : best;
        }
        VRK_ASSERT(sizes[best] > 0);
        const vrk_block *hole = holes->items[best].block;
        vrk_span pages = vrk_range_pages_within(hole, wanted, granule);
        chosen[count++] = (vrk_extent){
            pages.address, pages.size,
            &hole->segment->granules[(pages.address - hole->segment->address) / granule]};
        wanted = vrk_excess(wanted, pages.size);
        sizes[best] = 0;
    } while (wanted > 0);
    return count;
}

/* The cache is not locked, and the growth mutex keeps the pages. */
static vrk_status map(const vrk_arena *arena, vrk_alias *alias, const vrk_extent *chosen)
{
    const vrk_cache *cache = arena->stream->cache;
    vrk_driver *driver = cache->driver;
    vrk_context *context = arena->stream->context;
    vrk_segment *range = &alias->range;
    uintptr_t address;
    VRK_TRY(driver->ops.reserve(driver, context, range->size, &address));
    range->address = address;
    for (size_t i = 0; i < alias->piece_count; i++) {
        size_t mapped;
        vrk_status status =
            driver->ops.alias(driver, context, chosen[i], address + alias->mapped_bytes, &mapped);
        for (size_t g = 0; g < mapped / cache->granule; g++) {
            range->granules[alias->mapped_bytes / cache->granule + g].state =
                chosen[i].granules[g].state;
        }
        alias->mapped_bytes += mapped;
        VRK_TRY(status);
    }
    return driver->ops.grant(driver, context, address, range->size,
                             cache->peers | cache->page_peers | (uint64_t)1 << context->device);
}

static vrk_alias *plan(const vrk_extent *chosen, size_t count, size_t granule)
{
    vrk_alias *alias = calloc(1, sizeof *alias + count * sizeof *alias->pieces);
    if (!alias) {
        return NULL;
    }
    for (; alias->piece_count < count; alias->piece_count++, chosen++) {
        alias->pieces[alias->piece_count].home = (vrk_span){chosen->address, chosen->size};
        alias->range.size += chosen->size;
    }
    alias->range.granules = calloc(alias->range.size / granule, sizeof *alias->range.granules);
    if (!alias->range.granules) {
        free(alias);
        return NULL;
    }
    return alias;
}

/* A driver that has once made an alias is not given up on. */
static void give_up(const vrk_arena *arena, vrk_alias *alias, vrk_status status)
{
    vrk_cache *cache = arena->stream->cache;
    if (status != VRK_ERROR_OUT_OF_MEMORY && !cache->has_aliased) {
        cache->cannot_alias = true;
        vrk_cache_unlock(cache);
        vrk_warn(cache->allocator->warner,
                 "device %d will not map a page twice, so max_reserved_ratio releases pages "
                 "instead, which takes waits: %s",
                 cache->device, vrk_error_draft());
        vrk_cache_lock(cache);
    }
    destroy(arena, alias);
}

bool vrk_alias_make(vrk_search *search, const vrk_holes *holes)
{
    vrk_cache *cache = search->cache;
    VRK_ASSERT_HELD(&cache->growth);
    vrk_extent chosen[VRK_MOST_HOLES];
    size_t count = choose_pages(search, holes, chosen);
    vrk_cache_unlock(cache);
    bool may_unmap = vrk_lockout_begin(cache->allocator, VRK_EVERY_DEVICE);
    vrk_cache_lock(cache);
    vrk_alias *alias =
        may_unmap && drop_spare_aliases(search->arena) ? plan(chosen, count, cache->granule) : NULL;
    vrk_status status = VRK_ERROR_OUT_OF_MEMORY;
    if (alias) {
        vrk_cache_unlock(cache);
        status = map(search->arena, alias, chosen);
        vrk_cache_lock(cache);
        vrk_list_insert_after(&search->arena->aliases, &alias->link);
        if (status != VRK_OK) {
            give_up(search->arena, alias, status);
        }
    }
    cache->has_aliased |= status == VRK_OK;
    if (may_unmap) {
        vrk_lockout_end(cache->allocator);
    }
    return status == VRK_OK;
}
