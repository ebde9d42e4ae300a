#include "heap/live_table.h"

#include <stdlib.h>

/* While it is small the table stays sparse, as a collision costs a mispredicted branch. */
enum {
    SPARSE_BUCKETS = 1 << 14,
    SPARSE_FACTOR = 2
};

static size_t bucket_count(const vrk_table *table)
{
    return table->buckets ? (size_t)1 << (64 - table->shift) : 0;
}

bool vrk_table_expect(vrk_table *table, size_t count)
{
    size_t wanted = 2;
    while (wanted < count || (wanted < count * SPARSE_FACTOR && wanted < SPARSE_BUCKETS)) {
        wanted *= 2;
    }
    if (wanted <= bucket_count(table)) {
        return true;
    }
    vrk_table larger = {calloc(wanted, sizeof *larger.buckets),
                        64 - (unsigned)__builtin_ctzl(wanted)};
    if (!larger.buckets) {
        return false;
    }
    for (size_t i = 0; i < bucket_count(table); i++) {
        for (vrk_block *block = table->buckets[i], *next; block; block = next) {
            next = block->next_in_table;
            vrk_table_add(&larger, block);
        }
    }
    free(table->buckets);
    *table = larger;
    return true;
}

void vrk_table_destroy(vrk_table *table)
{
    free(table->buckets);
    *table = (vrk_table){0};
}
