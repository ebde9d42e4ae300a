/* Free blocks in order of size and then rank, for exact best fit.
 *
 * A bitmap finds the first size class that has any block. A class is a sorted ring, because real
 * loads nearly always take its first block, and add one at or near an end. A ring that grows long,
 * or has to be searched far, becomes a tree until it is next empty.
 *
 * The classes take many KB, so bins start with just one, and get the rest when that is crowded. */
#ifndef VRK_HEAP_BINS_H
#define VRK_HEAP_BINS_H

#include "heap/block.h"

#include <string.h>

enum {
    VRK_BIN_STEP_BITS = 5, /* 32 classes for each doubling of size */
    VRK_BIN_LOWEST_POWER = 9,
    VRK_BIN_POWERS = 30,
    VRK_BIN_WORDS = (VRK_BIN_POWERS << VRK_BIN_STEP_BITS) / 64,
    VRK_LONGEST_RING = 254,
    VRK_BIN_IS_TREE = 255,
};

typedef struct vrk_bin {
    vrk_block *first;
    vrk_block *tree;
    unsigned length; /* of the ring, or VRK_BIN_IS_TREE */
} vrk_bin;

/* It must not move once it is set up. */
typedef struct vrk_bins {
    vrk_bin *classes;
    size_t last;           /* this class has all larger sizes too */
    unsigned longest_ring; /* beyond which an insertion is not inline */
    uint64_t words_in_use;
    uint64_t in_use[VRK_BIN_WORDS];
    size_t largest_usual;
    vrk_bin only;
} vrk_bins;

/* Blocks larger than `largest_usual` share a class. */
void vrk_bins_init(vrk_bins *bins, size_t largest_usual);
void vrk_bins_destroy(vrk_bins *bins);

/* The exponent and leading digits of the size as a double are just such a scale. */
VRK_INLINE size_t vrk_class_of(size_t size)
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

VRK_INLINE size_t vrk_bin_of(const vrk_bins *bins, size_t size)
{
    size_t bin = vrk_class_of(size);
    return bin < bins->last ? bin : bins->last;
}

/* The cases that are not inline: a place between a ring's ends, and anything in a tree. */
void vrk_bins_insert_inside(vrk_bins *bins, vrk_block *block);
void vrk_bins_remove_from_tree(vrk_bins *bins, vrk_block *block);
vrk_block *vrk_bins_best_fit_inside(const vrk_bins *bins, size_t bin, size_t size);

/* The block after one that is in the bins, and after one that need not be; or NULL. */
vrk_block *vrk_bins_next(const vrk_bins *bins, const vrk_block *block);
vrk_block *vrk_bins_first_after(const vrk_bins *bins, const vrk_block *key);

VRK_INLINE void vrk_ring_insert_before(vrk_block *place, vrk_block *block)
{
    vrk_block *earlier = place->links[VRK_EARLIER];
    block->links[VRK_EARLIER] = earlier;
    block->links[VRK_LATER] = place;
    earlier->links[VRK_LATER] = block;
    place->links[VRK_EARLIER] = block;
}

VRK_INLINE void vrk_bins_insert(vrk_bins *bins, vrk_block *block)
{
    size_t bin = vrk_bin_of(bins, block->size);
    vrk_bin *members = &bins->classes[bin];
    vrk_block *first = members->first;
    block->bin = (uint16_t)bin;
    if (!first) {
        block->links[VRK_EARLIER] = block;
        block->links[VRK_LATER] = block;
        members->first = block;
        members->length = 1;
        bins->in_use[bin / 64] |= (uint64_t)1 << (bin % 64);
        bins->words_in_use |= (uint64_t)1 << (bin / 64);
        return;
    }
    bool has_room = members->length < bins->longest_ring;
    if (has_room && vrk_block_precedes(block, first)) {
        members->first = block;
    } else if (!has_room || vrk_block_precedes(block, first->links[VRK_EARLIER])) {
        vrk_bins_insert_inside(bins, block);
        return;
    }
    vrk_ring_insert_before(first, block);
    members->length++;
}

VRK_INLINE void vrk_bins_mark_empty(vrk_bins *bins, size_t bin)
{
    bins->classes[bin].first = NULL;
    bins->classes[bin].length = 0;
    uint64_t word = bins->in_use[bin / 64] ^= (uint64_t)1 << (bin % 64);
    bins->words_in_use ^= (uint64_t)(word == 0) << (bin / 64);
}

VRK_INLINE void vrk_bins_remove(vrk_bins *bins, vrk_block *block)
{
    size_t bin = block->bin;
    vrk_bin *members = &bins->classes[bin];
    unsigned length = members->length;
    if (length == 1) {
        vrk_bins_mark_empty(bins, bin);
    } else if (VRK_UNLIKELY(length == VRK_BIN_IS_TREE)) {
        vrk_bins_remove_from_tree(bins, block);
    } else {
        vrk_block *earlier = block->links[VRK_EARLIER];
        vrk_block *later = block->links[VRK_LATER];
        earlier->links[VRK_LATER] = later;
        later->links[VRK_EARLIER] = earlier;
        members->first = members->first == block ? later : members->first;
        members->length = length - 1;
    }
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
    return bins->classes[index * 64 + (size_t)__builtin_ctzll(word)].first;
}

/* The first block of at least `size` bytes, or NULL. */
VRK_INLINE vrk_block *vrk_bins_best_fit(const vrk_bins *bins, size_t size)
{
    size_t bin = vrk_bin_of(bins, size);
    vrk_block *first = bins->classes[bin].first;
    if (!first) {
        return vrk_bins_first_above(bins, bin);
    }
    return first->size >= size ? first : vrk_bins_best_fit_inside(bins, bin, size);
}

/* The size of the last block, or 0. */
size_t vrk_bins_largest(const vrk_bins *bins);

/* Counts the blocks, or gives SIZE_MAX if their order or the bitmap is wrong. */
size_t vrk_bins_audit(const vrk_bins *bins);

#endif
