#include "containers.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    TAG_SHIFT = 40,
    SLOT_SHIFT = 4
};

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("fake libcuda: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

void *allocate_zeroed(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory) {
        die("no host memory for %zu bytes", size);
    }
    return memory;
}

void *make_room(void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (items && count < *capacity) {
        return items;
    }
    *capacity = count ? count * 2 : 2;
    void *grown = realloc(items, *capacity * item_size);
    if (!grown) {
        die("no host memory for %zu items", *capacity);
    }
    return grown;
}

static size_t slot_of(const Table *table, uintptr_t handle)
{
    return (handle - (table->tag << TAG_SHIFT)) >> SLOT_SHIFT;
}

uintptr_t table_add(Table *table, void *object)
{
    size_t slot = table->slots.count;
    if (table->vacant.count) {
        slot = table->vacant.items[--table->vacant.count];
        table->slots.items[slot] = object;
    } else {
        PUSH(table->slots, object);
    }
    return (table->tag << TAG_SHIFT) + (slot << SLOT_SHIFT);
}

void *table_find(const Table *table, uintptr_t handle)
{
    size_t slot = slot_of(table, handle);
    if (slot >= table->slots.count || handle % (1U << SLOT_SHIFT)) {
        return NULL;
    }
    return table->slots.items[slot];
}

void table_remove(Table *table, uintptr_t handle)
{
    size_t slot = slot_of(table, handle);
    table->slots.items[slot] = NULL;
    PUSH(table->vacant, slot);
}

size_t table_count(const Table *table)
{
    return table->slots.count - table->vacant.count;
}

static size_t first_ending_after(const RangeSet *set, uint64_t address)
{
    size_t low = 0;
    size_t high = set->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (set->items[middle]->base + set->items[middle]->size > address) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

void ranges_add(RangeSet *set, Range *range)
{
    size_t at = first_ending_after(set, range->base);
    PUSH(*set, range);
    memmove(set->items + at + 1, set->items + at, (set->count - 1 - at) * sizeof *set->items);
    set->items[at] = range;
}

void ranges_remove(RangeSet *set, const Range *range)
{
    size_t at = first_ending_after(set, range->base);
    set->count--;
    memmove(set->items + at, set->items + at + 1, (set->count - at) * sizeof *set->items);
}

void *ranges_find(const RangeSet *set, uint64_t base, size_t size)
{
    size_t at = first_ending_after(set, base);
    if (at == set->count) {
        return NULL;
    }
    Range *range = set->items[at];
    return range->base <= base || range->base - base < size ? range : NULL;
}
