/* Numbers the distinct ids in a file 0, 1, 2, ... in the order in which they appear. */
#ifndef VRK_TOOLS_RECORDING_ID_MAP_H
#define VRK_TOOLS_RECORDING_ID_MAP_H

#include "base/error.h"

/* Start it zeroed. */
typedef struct vrk_id_map {
    struct vrk_id_entry *entries;
    size_t capacity;
    uint32_t count;
} vrk_id_map;

bool vrk_id_map_find(const vrk_id_map *map, uint64_t id, uint32_t *number);

/* Gives the id's number, and a new one if it has none. */
vrk_status vrk_id_map_number(vrk_id_map *map, uint64_t id, uint32_t *number);

void vrk_id_map_destroy(vrk_id_map *map);

#endif
