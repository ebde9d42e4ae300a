#include "pool/bins.h"

/* Only the shape of a tree depends on this, never which block is chosen. It comes from the
 * block's place, so a load that repeats meets the same shapes, and the processor predicts them. */
static uint64_t priority(const vrk_block *block)
{
    uint64_t mixed = vrk_scatter(block->rank);
    return vrk_scatter(mixed ^ (mixed >> 32));
}

static vrk_block **slot_of(vrk_bins *bins, const vrk_block *node)
{
    vrk_block *parent = node->parent;
    return parent ? &parent->child[parent->child[1] == node] : &bins->roots[node->bin];
}

static void rotate_up(vrk_bins *bins, vrk_block *node)
{
    vrk_block *parent = node->parent;
    bool side = parent->child[1] == node;
    vrk_block *inner = node->child[!side];
    *slot_of(bins, parent) = node;
    node->parent = parent->parent;
    node->child[!side] = parent;
    parent->parent = node;
    parent->child[side] = inner;
    if (inner) {
        inner->parent = parent;
    }
}

void vrk_bins_insert_below(vrk_bins *bins, vrk_block *block)
{
    vrk_block *parent;
    vrk_block **slot = &bins->roots[block->bin];
    do {
        parent = *slot;
        slot = &parent->child[vrk_block_precedes(parent, block)];
    } while (*slot);
    *slot = block;
    block->parent = parent;
    uint64_t own_priority = priority(block);
    while (block->parent && priority(block->parent) < own_priority) {
        rotate_up(bins, block);
    }
}

/* The class keeps at least one other block, so the bitmap stands. */
void vrk_bins_remove_inner(vrk_bins *bins, vrk_block *block)
{
    while (block->child[0] && block->child[1]) {
        rotate_up(bins, block->child[priority(block->child[0]) < priority(block->child[1])]);
    }
    vrk_block *heir = block->child[0] ? block->child[0] : block->child[1];
    *slot_of(bins, block) = heir;
    if (heir) {
        heir->parent = block->parent;
    }
}

vrk_block *vrk_bins_next(const vrk_bins *bins, const vrk_block *block)
{
    if (block->child[1]) {
        return vrk_bins_leftmost(block->child[1]);
    }
    while (block->parent && block->parent->child[1] == block) {
        block = block->parent;
    }
    return block->parent ? block->parent : vrk_bins_first_above(bins, block->bin);
}

vrk_block *vrk_bins_first_after(const vrk_bins *bins, const vrk_block *block)
{
    size_t bin = vrk_bin_of(block->size);
    vrk_block *first = NULL;
    for (vrk_block *node = bins->roots[bin]; node;) {
        bool is_after = vrk_block_precedes(block, node);
        first = is_after ? node : first;
        node = node->child[!is_after];
    }
    return first ? first : vrk_bins_first_above(bins, bin);
}

static bool node_is_sound(const vrk_block *node)
{
    for (int side = 0; side < 2; side++) {
        const vrk_block *child = node->child[side];
        if (child && (child->parent != node || priority(child) > priority(node))) {
            return false;
        }
    }
    return node->state == VRK_BLOCK_FREE && node->bin == vrk_bin_of(node->size);
}

size_t vrk_bins_audit(const vrk_bins *bins)
{
    for (size_t index = 0; index < VRK_BIN_WORDS; index++) {
        uint64_t word = 0;
        for (size_t bit = 0; bit < 64; bit++) {
            word |= (uint64_t)(bins->roots[index * 64 + bit] != NULL) << bit;
        }
        if (word != bins->in_use[index] || (word != 0) != ((bins->words_in_use >> index) & 1)) {
            return SIZE_MAX;
        }
    }
    size_t count = 0;
    const vrk_block *before = NULL;
    for (const vrk_block *node = vrk_bins_best_fit(bins, (size_t)1 << VRK_BIN_LOWEST_POWER); node;
         before = node, node = vrk_bins_next(bins, node), count++) {
        if (!node_is_sound(node) || (before && !vrk_block_precedes(before, node))) {
            return SIZE_MAX;
        }
    }
    return count;
}
