/* Growable arrays, handle tables and sorted sets of address ranges. */
#ifndef FAKE_CUDA_CONTAINERS_H
#define FAKE_CUDA_CONTAINERS_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* For trouble that is no fault of the code under test: a misused control, or no host memory. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

void *allocate_zeroed(size_t size);
void *make_room(void *items, size_t *capacity, size_t count, size_t item_size);

#define VECTOR(type)            \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }
#define PUSH(vector, item)                                                                      \
    ((vector).items =                                                                           \
         make_room((vector).items, &(vector).capacity, (vector).count, sizeof *(vector).items), \
     (vector).items[(vector).count++] = (item))
#define CLEAR(vector) (free((vector).items), memset(&(vector), 0, sizeof(vector)))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline size_t round_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* A handle is a table's tag and a slot number, so a stale or wild one is safe to look up. The slot
 * freed last is the next one given out. */
typedef struct {
    uintptr_t tag;
    VECTOR(void *) slots;
    VECTOR(size_t) vacant;
} Table;

uintptr_t table_add(Table *table, void *object);
void *table_find(const Table *table, uintptr_t handle);
void table_remove(Table *table, uintptr_t handle);
size_t table_count(const Table *table);

/* The first member of anything kept in a RangeSet. Members of one set never overlap. */
typedef struct {
    uint64_t base;
    size_t size;
} Range;
typedef VECTOR(Range *) RangeSet;

void ranges_add(RangeSet *set, Range *range);
void ranges_remove(RangeSet *set, const Range *range);
/* The lowest member that overlaps the bytes, or NULL. */
void *ranges_find(const RangeSet *set, uint64_t base, size_t size);

#endif
