/* Live blocks by pointer. They are chained through their own records, so adding never fails. */
#ifndef VRK_HEAP_LIVE_TABLE_H
#define VRK_HEAP_LIVE_TABLE_H

#include "heap/block.h"

typedef struct vrk_table {
    vrk_block **buckets;
    unsigned shift; /* 64 less the bits of a bucket's index */
} vrk_table;

/* Makes room for this many blocks. After a failure the table still works if it did before. */
bool vrk_table_expect(vrk_table *table, size_t count);
void vrk_table_destroy(vrk_table *table);

VRK_INLINE vrk_block **vrk_table_bucket(const vrk_table *table, uintptr_t pointer)
{
    return &table->buckets[vrk_scatter(pointer) >> table->shift];
}

/* The link that holds the pointer's block, or holds NULL if there is none. */
VRK_INLINE vrk_block **vrk_table_find(const vrk_table *table, uintptr_t pointer)
{
    vrk_block **link = vrk_table_bucket(table, pointer);
    while (*link && (*link)->pointer != pointer) {
        link = &(*link)->next_in_table;
    }
    return link;
}

VRK_INLINE void vrk_table_add(vrk_table *table, vrk_block *block)
{
    vrk_block **bucket = vrk_table_bucket(table, block->pointer);
    block->next_in_table = *bucket;
    *bucket = block;
}

VRK_INLINE void vrk_table_unlink(vrk_block **link, const vrk_block *block)
{
    *link = block->next_in_table;
}

#endif
