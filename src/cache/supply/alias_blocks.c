/* Blocks in aliases. The arena's own ranges alone say who has which bytes: a block in an alias
 * takes its bytes out of them as lent blocks, and its free puts them back. */
#include "cache/fast_path.h"
#include "cache/supply/aliases.h"

void vrk_find_holes(const vrk_heap *heap, size_t smallest, vrk_holes *holes)
{
    struct vrk_hole *items = holes->items;
    size_t count = 0;
    for (vrk_block *block = vrk_heap_best_fit(heap, smallest); block;
         block = vrk_heap_next_fit(heap, block, smallest)) {
        items[count++ % VRK_MOST_HOLES] = (struct vrk_hole){{block->address, block->size}, block};
    }
    holes->count = vrk_min(count, VRK_MOST_HOLES);
    for (size_t i = 1; i < holes->count; i++) {
        struct vrk_hole moved = items[i];
        size_t place = i;
        for (; place > 0 && items[place - 1].span.address > moved.span.address; place--) {
            items[place] = items[place - 1];
        }
        items[place] = moved;
    }
}

/* The first hole that ends after the address. */
static const struct vrk_hole *hole_from(const vrk_holes *holes, uintptr_t address)
{
    const struct vrk_hole *first = holes->items;
    for (size_t count = holes->count; count > 0;) {
        size_t half = count / 2;
        bool is_before = first[half].span.address + first[half].span.size <= address;
        first += is_before ? half + 1 : 0;
        count = is_before ? count - half - 1 : half;
    }
    return first;
}

/* The offset of the alias's first `size` bytes in a row that are all free, or SIZE_MAX. */
static size_t find_free_run(const vrk_alias *alias, const vrk_holes *holes, size_t size)
{
    size_t start = 0;
    size_t end = 0;
    size_t offset = 0;
    /* It goes on while what is left, with the run so far, would be enough. */
    for (const struct vrk_piece *piece = alias->pieces;
         alias->range.size - (end == offset ? start : offset) >= size;
         offset += piece++->home.size) {
        VRK_ASSERT(piece < alias->pieces + alias->piece_count);
        for (const struct vrk_hole *hole = hole_from(holes, piece->home.address);
             hole < holes->items + holes->count && !piece->is_broken; hole++) {
            vrk_span part = vrk_overlap(hole->span, piece->home);
            if (part.size == 0) {
                break;
            }
            size_t at = offset + (part.address - piece->home.address);
            start = at == end ? start : at;
            end = at + part.size;
            if (end - start >= size) {
                return start;
            }
        }
    }
    return SIZE_MAX;
}

/* The bytes of a piece, at `offset` in its alias, that are behind part of the alias. */
static vrk_span behind(const vrk_alias *alias, const struct vrk_piece *piece, size_t offset,
                       vrk_span part)
{
    vrk_span shared =
        vrk_overlap((vrk_span){alias->range.address + offset, piece->home.size}, part);
    return (vrk_span){piece->home.address + (shared.address - alias->range.address - offset),
                      shared.size};
}

static vrk_block *take_run(vrk_search *search, vrk_alias *alias, const vrk_holes *holes,
                           vrk_span run)
{
    vrk_cache *cache = search->cache;
    vrk_segment *segment = vrk_slab_take(&cache->segment_records);
    *segment = (vrk_segment){.address = run.address, .size = run.size, .alias = alias};
    vrk_list_init(&segment->lent);
    size_t offset = 0;
    for (size_t i = 0; i < alias->piece_count; offset += alias->pieces[i++].home.size) {
        vrk_span bytes = behind(alias, &alias->pieces[i], offset, run);
        if (bytes.size == 0) {
            continue;
        }
        /* An earlier piece may have cut this hole, whose record stays with its first part. */
        vrk_block *hole = hole_from(holes, bytes.address)->block;
        while (vrk_block_end(hole) <= bytes.address) {
            hole = hole->next;
        }
        VRK_ASSERT(hole->state == VRK_BLOCK_FREE && hole->address <= bytes.address &&
                   bytes.address + bytes.size <= vrk_block_end(hole));
        vrk_block *lent = vrk_range_cut(search->heap, &cache->block_records, hole, bytes);
        lent->state = VRK_BLOCK_LENT;
        vrk_list_append(&segment->lent, &lent->link);
    }
    alias->blocks++;
    vrk_list_remove(&alias->link);
    vrk_list_insert_after(&search->arena->aliases, &alias->link);
    return vrk_heap_add_segment(search->heap, &cache->block_records, segment, 0);
}

bool vrk_alias_fit(vrk_search *search, const vrk_holes *holes)
{
    vrk_cache *cache = search->cache;
    VRK_LIST_EACH (vrk_alias, alias, &search->arena->aliases, link) {
        size_t offset = find_free_run(alias, holes, search->size);
        if (offset == SIZE_MAX) {
            continue;
        }
        /* One record is for handing the block out, which must not fail. */
        if (!vrk_slab_reserve(&cache->segment_records, 1) ||
            !vrk_cache_reserve_blocks(cache, 2 * alias->piece_count + 2)) {
            return false;
        }
        search->found =
            take_run(search, alias, holes, (vrk_span){alias->range.address + offset, search->size});
        return true;
    }
    return false;
}

void vrk_alias_give_back(vrk_block *block)
{
    vrk_heap *heap = block->heap;
    vrk_cache *cache = vrk_cache_of(block);
    vrk_segment *segment = block->segment;
    uint64_t freed_at = block->freed_at;
    vrk_heap_remove_segment(heap, &cache->block_records, segment);
    VRK_LIST_EACH (vrk_block, lent, &segment->lent, link) {
        int merges;
        VRK_ASSERT(lent->state == VRK_BLOCK_LENT);
        vrk_heap_give(heap, &cache->block_records, lent, vrk_block_latest_free(lent, freed_at),
                      &merges);
    }
    segment->alias->blocks--;
    segment->alias->freed_at = vrk_max(segment->alias->freed_at, freed_at);
    vrk_slab_give(&cache->segment_records, segment);
}

/* Whether the segment has been lent just the bytes behind it, and those are still mapped there. */
static bool has_its_bytes(const vrk_segment *segment, size_t granule)
{
    const vrk_alias *alias = segment->alias;
    const vrk_block *lent = VRK_LIST_FIRST(&segment->lent, vrk_block, link);
    size_t offset = 0;
    for (size_t i = 0; i < alias->piece_count; offset += alias->pieces[i++].home.size) {
        vrk_span bytes = behind(alias, &alias->pieces[i], offset, vrk_span_of(segment));
        if (bytes.size > 0) {
            if (!vrk_block_is(lent, VRK_BLOCK_LENT) || lent->address != bytes.address ||
                lent->size != bytes.size) {
                return false;
            }
            lent = VRK_LIST_AFTER(&segment->lent, &lent->link, vrk_block, link);
        }
    }
    size_t start = segment->address - alias->range.address;
    for (size_t i = start / granule; i <= (start + segment->size - 1) / granule; i++) {
        if (alias->range.granules[i].state == VRK_PAGE_NONE) {
            return false;
        }
    }
    return !lent && vrk_block_is_whole(segment->first) && vrk_block_is_taken(segment->first);
}

const char *vrk_aliases_audit(const vrk_arena *arena)
{
    size_t unexplained = 0;
    size_t blocks = 0;
    VRK_LIST_EACH (vrk_segment, segment, &arena->heaps[1].segments, link) {
        if (segment->alias && !has_its_bytes(segment, arena->stream->cache->granule)) {
            return "a block in an alias does not have the bytes behind it";
        }
        blocks += segment->alias != NULL;
        unexplained -= segment->alias ? segment->size : 0;
        for (const vrk_block *block = segment->first; block; block = block->next) {
            unexplained += block->state == VRK_BLOCK_LENT ? block->size : 0;
        }
    }
    VRK_LIST_EACH (vrk_alias, alias, &arena->aliases, link) {
        blocks -= alias->blocks;
    }
    return unexplained || blocks ? "the aliases' blocks do not add up" : NULL;
}
