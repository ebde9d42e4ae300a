#include "base/array.h"

#include "base/size.h"

#include <string.h>

vrk_status vrk_array_reserve(void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (count <= *capacity) {
        return VRK_OK;
    }
    size_t larger = vrk_max(vrk_max(count, 2 * *capacity), 4);
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = reallocarray(memory, larger, item_size);
    if (!memory) {
        return vrk_fail_host_memory();
    }
    memcpy(items, &memory, sizeof memory);
    *capacity = larger;
    return VRK_OK;
}
