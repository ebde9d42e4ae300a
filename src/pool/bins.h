/* Free blocks in order of size and then rank, for exact best fit.
 *
 * A bitmap finds the first size class that has any block. Each class is a treap, so that one
 * crowded with a million equal blocks still answers quickly; most hold one block or none, and
 * those cases are inline. */
#ifndef VRK_POOL_BINS_H
#define VRK_POOL_BINS_H

#include "pool/block.h"

#include <string.h>

enum {
    VRK_BIN_STEP_BITS = 5, /* 32 classes for each doubling of size */
    VRK_BIN_LOWEST_POWER = 9,
    VRK_BIN_POWERS = 40,
    VRK_BIN_COUNT = VRK_BIN_POWERS << VRK_BIN_STEP_BITS,
    VRK_BIN_WORDS = VRK_BIN_COUNT / 64,
};

typedef struct vrk_bins {
    uint64_t words_in_use;
    uint64_t in_use[VRK_BIN_WORDS];
    vrk_block *roots[VRK_BIN_COUNT];
} vrk_bins;

/* The exponent and leading digits of the size as a double are just such a scale. */
VRK_INLINE size_t vrk_bin_of(size_t size)
{
    enum {
        FRACTION_BITS = 52,
        EXPONENT_BIAS = 1023
    };
    double value = (double)(int64_t)size;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> (FRACTION_BITS - VRK_BIN_STEP_BITS)) -
           ((EXPONENT_BIAS + VRK_BIN_LOWEST_POWER) << VRK_BIN_STEP_BITS);
}

VRK_INLINE bool vrk_block_precedes(const vrk_block *a, const vrk_block *b)
{
    return a->size != b->size ? a->size < b->size : a->rank < b->rank;
}

void vrk_bins_insert_below(vrk_bins *bins, vrk_block *block);
void vrk_bins_remove_inner(vrk_bins *bins, vrk_block *block);

/* The block after this one, or NULL. */
vrk_block *vrk_bins_next(const vrk_bins *bins, const vrk_block *block);

/* The same for a block that is not in the bins. */
vrk_block *vrk_bins_first_after(const vrk_bins *bins, const vrk_block *block);

VRK_INLINE void vrk_bins_insert(vrk_bins *bins, vrk_block *block)
{
    size_t bin = vrk_bin_of(block->size);
    block->bin = (uint16_t)bin;
    block->child[0] = NULL;
    block->child[1] = NULL;
    if (bins->roots[bin]) {
        vrk_bins_insert_below(bins, block);
        return;
    }
    block->parent = NULL;
    bins->roots[bin] = block;
    bins->in_use[bin / 64] |= (uint64_t)1 << (bin % 64);
    bins->words_in_use |= (uint64_t)1 << (bin / 64);
}

VRK_INLINE void vrk_bins_remove(vrk_bins *bins, vrk_block *block)
{
    if ((uintptr_t)block->child[0] | (uintptr_t)block->child[1] | (uintptr_t)block->parent) {
        vrk_bins_remove_inner(bins, block);
        return;
    }
    size_t bin = block->bin;
    bins->roots[bin] = NULL;
    uint64_t word = bins->in_use[bin / 64] ^= (uint64_t)1 << (bin % 64);
    bins->words_in_use ^= (uint64_t)(word == 0) << (bin / 64);
}

VRK_INLINE vrk_block *vrk_bins_leftmost(vrk_block *node)
{
    while (node->child[0]) {
        node = node->child[0];
    }
    return node;
}

/* The first block of the first class above `bin`, or NULL. */
VRK_INLINE vrk_block *vrk_bins_first_above(const vrk_bins *bins, size_t bin)
{
    size_t index = bin / 64;
    uint64_t word = bins->in_use[index] & (~(uint64_t)1 << (bin % 64));
    if (!word) {
        uint64_t words = bins->words_in_use & (~(uint64_t)1 << index);
        if (!words) {
            return NULL;
        }
        index = (size_t)__builtin_ctzll(words);
        word = bins->in_use[index];
    }
    return vrk_bins_leftmost(bins->roots[index * 64 + (size_t)__builtin_ctzll(word)]);
}

/* The first block of at least `size` bytes, or NULL. */
VRK_INLINE vrk_block *vrk_bins_best_fit(const vrk_bins *bins, size_t size)
{
    size_t bin = vrk_bin_of(size);
    vrk_block *best = NULL;
    for (vrk_block *node = bins->roots[bin]; node;) {
        bool is_too_small = node->size < size;
        best = is_too_small ? best : node;
        node = node->child[is_too_small];
    }
    return best ? best : vrk_bins_first_above(bins, bin);
}

/* Counts the blocks, or gives SIZE_MAX if the trees or the bitmap are out of order. */
size_t vrk_bins_audit(const vrk_bins *bins);

#endif
