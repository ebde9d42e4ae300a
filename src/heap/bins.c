#include "heap/bins.h"

#include "base/size.h"
#include "heap/treap.h"

#include <stdlib.h>

/* Steps from each end of a ring, beyond which a tree would have been quicker. */
enum {
    LONGEST_WALK = 32
};

enum {
    MOST_IN_ONLY_CLASS = 6
};

void vrk_bins_init(vrk_bins *bins, size_t largest_usual)
{
    *bins = (vrk_bins){
        .classes = &bins->only, .longest_ring = MOST_IN_ONLY_CLASS, .largest_usual = largest_usual};
}

void vrk_bins_destroy(vrk_bins *bins)
{
    if (bins->last > 0) {
        free(bins->classes);
    }
}

/* If the host has no memory for them, the only class goes on doing the work of all. */
static void add_classes(vrk_bins *bins)
{
    size_t count = vrk_min(vrk_class_of(bins->largest_usual) + 1, (size_t)VRK_BIN_WORDS * 64);
    vrk_bin *classes = calloc(count, sizeof *classes);
    bins->longest_ring = VRK_LONGEST_RING;
    if (!classes) {
        return;
    }
    vrk_bin only = bins->only;
    vrk_bins_mark_empty(bins, 0);
    bins->classes = classes;
    bins->last = count - 1;
    /* They come in order, so each goes at the end of its ring. */
    for (vrk_block *block = only.first, *next; only.length-- > 0; block = next) {
        next = block->links[VRK_LATER];
        vrk_bins_insert(bins, block);
    }
}

static void turn_into_tree(vrk_bins *bins, size_t bin)
{
    vrk_block *block = bins->classes[bin].first;
    for (unsigned left = bins->classes[bin].length; left > 0; left--) {
        vrk_block *next = block->links[VRK_LATER];
        vrk_treap_insert(&bins->classes[bin].tree, NULL, block);
        block = next;
    }
    bins->classes[bin].length = VRK_BIN_IS_TREE;
}

/* The member that the block belongs just before, if that is near either end of the ring. */
static vrk_block *place_in_ring(vrk_block *first, const vrk_block *block)
{
    vrk_block *low = first;
    vrk_block *high = first->links[VRK_EARLIER];
    for (int steps = 0; steps < LONGEST_WALK; steps++) {
        low = low->links[VRK_LATER];
        if (vrk_block_precedes(block, low)) {
            return low;
        }
        if (vrk_block_precedes(high->links[VRK_EARLIER], block)) {
            return high;
        }
        high = high->links[VRK_EARLIER];
    }
    return NULL;
}

void vrk_bins_insert_inside(vrk_bins *bins, vrk_block *block)
{
    if (bins->longest_ring == MOST_IN_ONLY_CLASS && bins->only.length == MOST_IN_ONLY_CLASS) {
        add_classes(bins);
        vrk_bins_insert(bins, block);
        return;
    }
    size_t bin = block->bin;
    vrk_block *place = bins->classes[bin].length < VRK_LONGEST_RING
                           ? place_in_ring(bins->classes[bin].first, block)
                           : NULL;
    if (place) {
        vrk_ring_insert_before(place, block);
        bins->classes[bin].length++;
        return;
    }
    if (bins->classes[bin].length != VRK_BIN_IS_TREE) {
        turn_into_tree(bins, bin);
    }
    vrk_block *first = bins->classes[bin].first;
    bool is_new_first = vrk_block_precedes(block, first);
    vrk_treap_insert(&bins->classes[bin].tree, is_new_first ? first : NULL, block);
    bins->classes[bin].first = is_new_first ? block : first;
}

void vrk_bins_remove_from_tree(vrk_bins *bins, vrk_block *block)
{
    size_t bin = block->bin;
    if (block == bins->classes[bin].first) {
        bins->classes[bin].first = vrk_treap_second(block);
    }
    vrk_treap_remove(&bins->classes[bin].tree, block);
    if (!bins->classes[bin].tree) {
        vrk_bins_mark_empty(bins, bin);
    }
}

vrk_block *vrk_bins_best_fit_inside(const vrk_bins *bins, size_t bin, size_t size)
{
    vrk_block *block = bins->classes[bin].first;
    if (bins->classes[bin].length == VRK_BIN_IS_TREE) {
        block = vrk_treap_first_from(bins->classes[bin].tree, size);
    } else if (block->links[VRK_EARLIER]->size < size) {
        block = NULL;
    }
    while (block && block->size < size) {
        block = block->links[VRK_LATER];
    }
    return block ? block : vrk_bins_first_above(bins, bin);
}

vrk_block *vrk_bins_first_after(const vrk_bins *bins, const vrk_block *key)
{
    size_t bin = vrk_bin_of(bins, key->size);
    vrk_block *block = bins->classes[bin].first;
    if (bins->classes[bin].length == VRK_BIN_IS_TREE) {
        block = vrk_treap_first_after(bins->classes[bin].tree, key);
    } else if (block && !vrk_block_precedes(key, block->links[VRK_EARLIER])) {
        block = NULL;
    }
    while (block && !vrk_block_precedes(key, block)) {
        block = block->links[VRK_LATER];
    }
    return block ? block : vrk_bins_first_above(bins, bin);
}

vrk_block *vrk_bins_next(const vrk_bins *bins, const vrk_block *block)
{
    if (bins->classes[block->bin].length == VRK_BIN_IS_TREE) {
        return vrk_bins_first_after(bins, block);
    }
    vrk_block *next = block->links[VRK_LATER];
    return next != bins->classes[block->bin].first ? next : vrk_bins_first_above(bins, block->bin);
}

size_t vrk_bins_largest(const vrk_bins *bins)
{
    if (!bins->words_in_use) {
        return 0;
    }
    size_t index = (size_t)(63 - __builtin_clzll(bins->words_in_use));
    const vrk_bin *last =
        &bins->classes[index * 64 + (size_t)(63 - __builtin_clzll(bins->in_use[index]))];
    if (last->length != VRK_BIN_IS_TREE) {
        return last->first->links[VRK_EARLIER]->size;
    }
    const vrk_block *node = last->tree;
    while (node->links[VRK_LATER]) {
        node = node->links[VRK_LATER];
    }
    return node->size;
}

static bool bitmap_is_sound(const vrk_bins *bins)
{
    for (size_t index = 0; index < VRK_BIN_WORDS; index++) {
        uint64_t word = 0;
        for (size_t bit = 0; bit < 64 && index * 64 + bit <= bins->last; bit++) {
            word |= (uint64_t)(bins->classes[index * 64 + bit].length != 0) << bit;
        }
        if (word != bins->in_use[index] || (word != 0) != ((bins->words_in_use >> index) & 1)) {
            return false;
        }
    }
    return true;
}

static bool ring_is_sound_at(const vrk_block *block)
{
    const vrk_block *later = block->links[VRK_LATER];
    return later && later->links[VRK_EARLIER] == block;
}

size_t vrk_bins_audit(const vrk_bins *bins)
{
    size_t count = 0;
    size_t in_this_bin = 0;
    bool is_sound = bitmap_is_sound(bins);
    for (const vrk_block *block = vrk_bins_best_fit(bins, (size_t)1 << VRK_BIN_LOWEST_POWER), *next;
         block && is_sound; block = next, count++) {
        size_t length = bins->classes[block->bin].length;
        next = vrk_bins_next(bins, block);
        bool ends_bin = !next || next->bin != block->bin;
        in_this_bin++;
        is_sound = block->state == VRK_BLOCK_FREE && block->bin == vrk_bin_of(bins, block->size) &&
                   (!next || vrk_block_precedes(block, next)) &&
                   (length == VRK_BIN_IS_TREE
                        ? vrk_treap_node_is_sound(block)
                        : ring_is_sound_at(block) && ends_bin == (in_this_bin == length));
        in_this_bin = ends_bin ? 0 : in_this_bin;
    }
    return is_sound ? count : SIZE_MAX;
}
