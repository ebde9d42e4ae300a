#include "tools/recording/id_map.h"

#include "heap/block.h"

#include <stdlib.h>

enum {
    FIRST_CAPACITY = 64
};

typedef struct vrk_id_entry {
    uint64_t id;
    uint32_t number;
    bool is_used;
} id_entry;

static id_entry *slot_for(const vrk_id_map *map, uint64_t id)
{
    uint64_t mixed = vrk_scatter(id);
    size_t index = vrk_scatter(mixed ^ (mixed >> 32)) >> (64 - __builtin_ctzl(map->capacity));
    while (map->entries[index].is_used && map->entries[index].id != id) {
        index = (index + 1) & (map->capacity - 1);
    }
    return &map->entries[index];
}

bool vrk_id_map_find(const vrk_id_map *map, uint64_t id, uint32_t *number)
{
    const id_entry *found = map->capacity ? slot_for(map, id) : NULL;
    *number = found ? found->number : 0;
    return found && found->is_used;
}

static vrk_status grow(vrk_id_map *map)
{
    vrk_id_map larger = {.capacity = map->capacity ? map->capacity * 2 : FIRST_CAPACITY,
                         .count = map->count};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries) {
        return vrk_fail_host_memory();
    }
    for (size_t i = 0; i < map->capacity; i++) {
        if (map->entries[i].is_used) {
            *slot_for(&larger, map->entries[i].id) = map->entries[i];
        }
    }
    free(map->entries);
    *map = larger;
    return VRK_OK;
}

vrk_status vrk_id_map_number(vrk_id_map *map, uint64_t id, uint32_t *number)
{
    if (map->count >= map->capacity / 2) {
        VRK_TRY(grow(map));
    }
    id_entry *slot = slot_for(map, id);
    if (!slot->is_used) {
        *slot = (id_entry){id, map->count++, true};
    }
    *number = slot->number;
    return VRK_OK;
}

void vrk_id_map_destroy(vrk_id_map *map)
{
    free(map->entries);
    *map = (vrk_id_map){0};
}
