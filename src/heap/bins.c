#include "heap/bins.h"

#include "heap/treap.h"

/* Steps from each end of a ring, beyond which a tree would have been quicker. */
enum {
    LONGEST_WALK = 32
};

static void turn_into_tree(vrk_bins *bins, size_t bin)
{
    vrk_block *block = bins->firsts[bin];
    for (unsigned left = bins->lengths[bin]; left > 0; left--) {
        vrk_block *next = block->links[VRK_LATER];
        vrk_treap_insert(&bins->trees[bin], NULL, block);
        block = next;
    }
    bins->lengths[bin] = VRK_BIN_IS_TREE;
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
    size_t bin = block->bin;
    vrk_block *place =
        bins->lengths[bin] < VRK_LONGEST_RING ? place_in_ring(bins->firsts[bin], block) : NULL;
    if (place) {
        vrk_ring_insert_before(place, block);
        bins->lengths[bin]++;
        return;
    }
    if (bins->lengths[bin] != VRK_BIN_IS_TREE) {
        turn_into_tree(bins, bin);
    }
    vrk_block *first = bins->firsts[bin];
    bool is_new_first = vrk_block_precedes(block, first);
    vrk_treap_insert(&bins->trees[bin], is_new_first ? first : NULL, block);
    bins->firsts[bin] = is_new_first ? block : first;
}

void vrk_bins_remove_from_tree(vrk_bins *bins, vrk_block *block)
{
    size_t bin = block->bin;
    if (block == bins->firsts[bin]) {
        bins->firsts[bin] = vrk_treap_second(block);
    }
    vrk_treap_remove(&bins->trees[bin], block);
    if (!bins->trees[bin]) {
        vrk_bins_mark_empty(bins, bin);
    }
}

vrk_block *vrk_bins_best_fit_inside(const vrk_bins *bins, size_t bin, size_t size)
{
    vrk_block *block = bins->firsts[bin];
    if (bins->lengths[bin] == VRK_BIN_IS_TREE) {
        block = vrk_treap_first_from(bins->trees[bin], size);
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
    size_t bin = vrk_bin_of(key->size);
    vrk_block *block = bins->firsts[bin];
    if (bins->lengths[bin] == VRK_BIN_IS_TREE) {
        block = vrk_treap_first_after(bins->trees[bin], key);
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
    if (bins->lengths[block->bin] == VRK_BIN_IS_TREE) {
        return vrk_bins_first_after(bins, block);
    }
    vrk_block *next = block->links[VRK_LATER];
    return next != bins->firsts[block->bin] ? next : vrk_bins_first_above(bins, block->bin);
}

static bool bitmap_is_sound(const vrk_bins *bins)
{
    for (size_t index = 0; index < VRK_BIN_WORDS; index++) {
        uint64_t word = 0;
        for (size_t bit = 0; bit < 64; bit++) {
            word |= (uint64_t)(bins->lengths[index * 64 + bit] != 0) << bit;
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
        size_t length = bins->lengths[block->bin];
        next = vrk_bins_next(bins, block);
        bool ends_bin = !next || next->bin != block->bin;
        in_this_bin++;
        is_sound = block->state == VRK_BLOCK_FREE && block->bin == vrk_bin_of(block->size) &&
                   (!next || vrk_block_precedes(block, next)) &&
                   (length == VRK_BIN_IS_TREE
                        ? vrk_treap_node_is_sound(block)
                        : ring_is_sound_at(block) && ends_bin == (in_this_bin == length));
        in_this_bin = ends_bin ? 0 : in_this_bin;
    }
    return is_sound ? count : SIZE_MAX;
}
