/* A growing array of any type. Start it zeroed, and end it with free(array.items). */
#ifndef VRK_BASE_ARRAY_H
#define VRK_BASE_ARRAY_H

#include "base/error.h"

#include <stdlib.h>

#define VRK_ARRAY(type)  \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* Makes room for `count` items. `items` is the address of the pointer to them. */
vrk_status vrk_array_reserve(void *items, size_t *capacity, size_t count, size_t item_size);

#define VRK_RESERVE(array, wanted) \
    ((wanted) <= (array).capacity  \
         ? VRK_OK                  \
         : vrk_array_reserve(&(array).items, &(array).capacity, wanted, sizeof *(array).items))

/* Gives a status. */
#define VRK_PUSH(array, ...)                         \
    (VRK_RESERVE(array, (array).count + 1) != VRK_OK \
         ? VRK_ERROR_OUT_OF_HOST_MEMORY              \
         : ((array).items[(array).count] = (__VA_ARGS__), (array).count++, VRK_OK))

#define VRK_SORT(array, compare) \
    ((array).count ? qsort((array).items, (array).count, sizeof *(array).items, compare) : (void)0)

/* For qsort: -1, 0 or 1. */
#define VRK_ORDER(a, b) (((a) > (b)) - ((a) < (b)))

#endif
