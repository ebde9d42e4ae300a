/* Fixed-segment placement on one stream, written the slow and obvious way. */
#ifndef VRK_TESTS_ALLOCATOR_MODEL_H
#define VRK_TESTS_ALLOCATOR_MODEL_H

#include <stdbool.h>
#include <stddef.h>

enum {
    MODEL_MOST_PIECES = 4096
};

typedef struct model_piece {
    size_t segment; /* numbered in the order of making */
    size_t offset;
    size_t size;
    bool is_large;
    const void *owner; /* NULL if free */
} model_piece;

/* The pieces stand in order of segment, then offset. */
typedef struct model {
    size_t max_split;
    size_t segments_made;
    size_t count;
    model_piece pieces[MODEL_MOST_PIECES];
} model;

model_piece model_allocate(model *m, size_t requested, const void *owner);
void model_free(model *m, const void *owner);
void model_empty_cache(model *m);
size_t model_reserved(const model *m);

#endif
