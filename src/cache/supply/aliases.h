/* Aliases: free pages that lie apart, mapped a second time side by side. aliases.md explains them.
 */
#ifndef VRK_CACHE_SUPPLY_ALIASES_H
#define VRK_CACHE_SUPPLY_ALIASES_H

#include "cache/supply/supply.h"
#include "heap/pages.h"

typedef struct vrk_alias {
    vrk_list link;
    vrk_segment range; /* its addresses, and which of them are mapped; it has no blocks */
    size_t mapped_bytes;
    size_t blocks;     /* live or pending */
    uint64_t freed_at; /* when the last of them was */
    size_t piece_count;
    struct vrk_piece {
        vrk_span home;  /* whole pages of one of the arena's ranges */
        bool is_broken; /* one of them has gone */
    } pieces[];
} vrk_alias;

enum {
    VRK_MOST_HOLES = 128
};

/* A heap's largest free blocks, by address. They are good until the cache is next unlocked. */
typedef struct vrk_holes {
    size_t count;
    struct vrk_hole {
        vrk_span span;
        vrk_block *block;
    } items[VRK_MOST_HOLES];
} vrk_holes;

/* alias_blocks.c: who has which bytes. None of this unlocks. */

void vrk_find_holes(const vrk_heap *heap, size_t smallest, vrk_holes *holes);
/* Finds the search a block in an alias that exists. It must be handed out before any unlocking. */
bool vrk_alias_fit(vrk_search *search, const vrk_holes *holes);
const char *vrk_aliases_audit(const vrk_arena *arena);

/* alias_maps.c: what is mapped where. These need the growth mutex, and all but the last unlock. */

/* Makes an alias of the search's size from the holes' pages, of which there are enough. False if it
 * cannot be done now. */
bool vrk_alias_make(vrk_search *search, const vrk_holes *holes);
/* Unmaps from every alias these pages, which are idle and about to be released. */
void vrk_aliases_forget(vrk_arena *arena, vrk_span pages);
/* Start with NULL. */
const vrk_segment *vrk_next_alias_range(const vrk_arena *arena, const vrk_segment *after);

#endif
