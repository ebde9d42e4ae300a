/* A search tree of free blocks, for a size class that is too crowded to be a list. */
#ifndef VRK_HEAP_TREAP_H
#define VRK_HEAP_TREAP_H

#include "heap/block.h"

/* The search starts at `start`, below which the block must belong, or at the root for NULL. */
void vrk_treap_insert(vrk_block **root, vrk_block *start, vrk_block *block);
void vrk_treap_remove(vrk_block **root, vrk_block *block);

/* These give NULL if there is no such block. `key` need not be in the tree. */
vrk_block *vrk_treap_second(const vrk_block *first);
vrk_block *vrk_treap_first_from(vrk_block *root, size_t size);
vrk_block *vrk_treap_first_after(vrk_block *root, const vrk_block *key);

bool vrk_treap_node_is_sound(const vrk_block *node);

#endif
