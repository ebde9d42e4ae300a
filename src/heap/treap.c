#include "heap/treap.h"

/* Only the shape of a tree depends on this, never which block is chosen. It comes from the
 * block's place, so a load that repeats meets the same shapes, and the processor predicts them. */
static uint32_t priority_for(const vrk_block *block)
{
    uint64_t mixed = vrk_scatter(block->rank);
    return (uint32_t)(vrk_scatter(mixed ^ (mixed >> 32)) >> 32);
}

static vrk_block **slot_of(vrk_block **root, const vrk_block *node)
{
    vrk_block *parent = node->parent;
    return parent ? &parent->links[parent->links[VRK_LATER] == node] : root;
}

static void rotate_up(vrk_block **root, vrk_block *node)
{
    vrk_block *parent = node->parent;
    bool side = parent->links[VRK_LATER] == node;
    vrk_block *inner = node->links[!side];
    *slot_of(root, parent) = node;
    node->parent = parent->parent;
    node->links[!side] = parent;
    parent->parent = node;
    parent->links[side] = inner;
    if (inner) {
        inner->parent = parent;
    }
}

void vrk_treap_insert(vrk_block **root, vrk_block *start, vrk_block *block)
{
    vrk_block *parent = NULL;
    vrk_block **slot = root;
    for (vrk_block *node = start ? start : *root; node; node = *slot) {
        parent = node;
        slot = &node->links[vrk_block_precedes(node, block)];
    }
    *slot = block;
    block->parent = parent;
    block->links[VRK_EARLIER] = NULL;
    block->links[VRK_LATER] = NULL;
    block->priority = priority_for(block);
    while (block->parent && block->parent->priority < block->priority) {
        rotate_up(root, block);
    }
}

void vrk_treap_remove(vrk_block **root, vrk_block *block)
{
    vrk_block *const *children = block->links;
    while (children[VRK_EARLIER] && children[VRK_LATER]) {
        rotate_up(root, children[children[VRK_EARLIER]->priority < children[VRK_LATER]->priority]);
    }
    vrk_block *heir = children[VRK_EARLIER] ? children[VRK_EARLIER] : children[VRK_LATER];
    *slot_of(root, block) = heir;
    if (heir) {
        heir->parent = block->parent;
    }
}

vrk_block *vrk_treap_second(const vrk_block *first)
{
    vrk_block *node = first->links[VRK_LATER];
    while (node && node->links[VRK_EARLIER]) {
        node = node->links[VRK_EARLIER];
    }
    return node ? node : first->parent;
}

vrk_block *vrk_treap_first_from(vrk_block *root, size_t size)
{
    vrk_block *first = NULL;
    for (vrk_block *node = root; node;) {
        bool is_too_small = node->size < size;
        first = is_too_small ? first : node;
        node = node->links[is_too_small];
    }
    return first;
}

vrk_block *vrk_treap_first_after(vrk_block *root, const vrk_block *key)
{
    vrk_block *first = NULL;
    for (vrk_block *node = root; node;) {
        bool is_after = vrk_block_precedes(key, node);
        first = is_after ? node : first;
        node = node->links[!is_after];
    }
    return first;
}

bool vrk_treap_node_is_sound(const vrk_block *node)
{
    for (int side = VRK_EARLIER; side <= VRK_LATER; side++) {
        const vrk_block *child = node->links[side];
        if (child && (child->parent != node || child->priority > node->priority)) {
            return false;
        }
    }
    return true;
}
