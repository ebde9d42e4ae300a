/* The map of a reserved range, which the heap and the driver each fill in a part of. */
#ifndef VRK_HEAP_EXTENT_H
#define VRK_HEAP_EXTENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One for each granule, the driver's unit of mapping. */
typedef struct vrk_granule {
    uint64_t handle;
    bool has_handle; /* a page starts here; these two fields are the driver's */
    uint8_t state;   /* the heap's: a vrk_page_state */
} vrk_granule;

/* Whole granules of a reserved range. */
typedef struct vrk_extent {
    uintptr_t address;
    size_t size;
    vrk_granule *granules; /* the first of them */
} vrk_extent;

#endif
