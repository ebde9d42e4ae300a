/* Any bytes are either refused as shared statistics, or give figures that agree with each other. */
#include "../fuzz/fuzz.h"
#include "tools/top/shared_stats_reader.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static vrk_shared_stats_reading reading;
    int file = memfd_create("input", 0);
    REQUIRE(write(file, data, size) == (ssize_t)size);
    REQUIRE(vrk_shared_stats_read(file, &reading) == VRK_SHARED_STATS_READ || reading.count == 0);
    close(file);
    for (size_t i = 0; i < reading.count; i++) {
        const vrk_shared_stats_entry *entry = &reading.entries[i];
        REQUIRE(strlen(entry->label.uuid) < sizeof entry->label.uuid);
        REQUIRE(strlen(entry->label.name) < sizeof entry->label.name);
        for (size_t j = 0; j < entry->pools.count && j < VRK_SHARED_STATS_MOST_POOLS; j++) {
            const vrk_shared_stats_pool *pool = &entry->pools.rows[j];
            REQUIRE(strlen(pool->name) < sizeof pool->name && pool->reserved_bytes >= 0);
        }
        REQUIRE(entry->allocated >= 0 && entry->allocated <= entry->peak_allocated);
        REQUIRE(entry->fragmented >= 0 && entry->allocated + entry->fragmented <= entry->reserved);
    }
    return 0;
}
