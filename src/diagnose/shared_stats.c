#include "diagnose/shared_stats.h"

#include "cache/inspect.h"
#include "format/shared_stats.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10
#endif

typedef struct slot {
    vrk_shared_stats_label label;
    vrk_shared_stats_pools pools;
    _Alignas(64) vrk_counters counters;
} slot;

/* Only the pages of slots in use take memory. */
typedef struct vrk_shared_stats_image {
    vrk_shared_stats_header header;
    slot slots[VRK_MAX_DEVICES];
} image;

static image *map_file(int descriptor)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(image)) {
        errno = EFBIG; /* growing the file would raise SIGXFSZ */
        return NULL;
    }
    /* Were it ever cut short, the next allocation would die of SIGBUS. */
    if (fchmod(descriptor, S_IRUSR) != 0 || ftruncate(descriptor, sizeof(image)) != 0 ||
        fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
        return NULL;
    }
    void *mapped = mmap(NULL, sizeof(image), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    /* From Linux 5.1, this leaves our mapping as the only way to change the counters. */
    if (mapped != MAP_FAILED) {
        fcntl(descriptor, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    }
    return mapped == MAP_FAILED ? NULL : mapped;
}

vrk_status vrk_shared_stats_open(vrk_shared_stats *shared, bool is_simulated)
{
    vrk_descriptor file;
    bool is_open = vrk_descriptor_open_memory(&file, VRK_SHARED_STATS_NAME, MFD_ALLOW_SEALING);
    image *mapped = is_open ? map_file(file.number) : NULL;
    if (!mapped) {
        vrk_status status = vrk_fail(VRK_ERROR_IO, "%s", strerror(errno));
        vrk_descriptor_close(&file);
        return status;
    }
#define AT(name, member) [VRK_SHARED_STATS_##name] = offsetof(slot, counters.member)
    mapped->header = (vrk_shared_stats_header){
        .version = VRK_SHARED_STATS_VERSION,
        .flags = VRK_SHARED_STATS_HAS_POOLS | (is_simulated ? VRK_SHARED_STATS_SIMULATED : 0),
        .pid = (uint32_t)getpid(),
        .first_slot = offsetof(image, slots),
        .slot_size = sizeof(slot),
        .figure_count = VRK_SHARED_STATS_FIGURE_COUNT,
        .figure_offsets = {AT(ALLOCATED_PEAK, all.allocated_bytes.peak),
                           AT(ALLOCATED_BELOW, all.allocated_bytes.below_peak),
                           AT(RESERVED_PEAK, all.reserved_bytes.peak),
                           AT(RESERVED_BELOW, all.reserved_bytes.below_peak),
                           AT(FRAGMENTED_PEAK, all.inactive_split_bytes.peak),
                           AT(FRAGMENTED_BELOW, all.inactive_split_bytes.below_peak),
                           AT(OOMS, num_ooms), AT(PEAK_RESETS, peak_resets)}};
    memcpy(mapped->header.magic, VRK_SHARED_STATS_MAGIC, sizeof mapped->header.magic);
    *shared = (vrk_shared_stats){mapped, file};
    return VRK_OK;
}

vrk_counters *vrk_shared_stats_house(vrk_shared_stats *shared, const vrk_cache *cache)
{
    image *mapped = shared->image;
    if (!mapped || vrk_cache_kind(cache) != VRK_MEMORY_DEVICE ||
        mapped->header.slot_count >= VRK_MAX_DEVICES) {
        return NULL;
    }
    slot *next = &mapped->slots[mapped->header.slot_count];
    next->label.device = vrk_cache_device(cache);
    next->label.total_bytes = (int64_t)vrk_cache_facts(cache)->total_bytes;
    snprintf(next->label.uuid, sizeof next->label.uuid, "%s", vrk_cache_facts(cache)->uuid);
    snprintf(next->label.name, sizeof next->label.name, "%s", vrk_cache_facts(cache)->name);
    __atomic_fetch_add(&mapped->header.slot_count, 1, __ATOMIC_RELEASE);
    return &next->counters;
}

static void write_pools(vrk_shared_stats_pools *table, const vrk_pool_stats *pools, size_t count)
{
    __atomic_fetch_add(&table->changes, 1, __ATOMIC_SEQ_CST);
    table->count = (uint32_t)count;
    for (size_t i = 0; i < vrk_min(count, VRK_SHARED_STATS_MOST_POOLS); i++) {
        const vrk_pool_stats *pool = &pools[i];
        table->rows[i] = (vrk_shared_stats_pool){
            .number = (int64_t)pool->pool,
            .limit_bytes = pool->limit_bytes > INT64_MAX ? -1 : (int64_t)pool->limit_bytes,
            .reserved_bytes = (int64_t)pool->reserved_bytes,
            .graph_bytes = (int64_t)pool->graph_bytes,
            .paused_bytes = (int64_t)pool->paused_bytes};
        memcpy(table->rows[i].name, pool->name, sizeof pool->name);
    }
    __atomic_fetch_add(&table->changes, 1, __ATOMIC_SEQ_CST);
}

void vrk_shared_stats_copy_pools(vrk_shared_stats *shared, vrk_cache *cache)
{
    image *mapped = shared->image;
    uint32_t slot_count = __atomic_load_n(&mapped->header.slot_count, __ATOMIC_ACQUIRE);
    for (slot *each = mapped->slots; each < mapped->slots + slot_count; each++) {
        vrk_pool_stats *pools;
        size_t count;
        if (each->label.device == vrk_cache_device(cache) &&
            vrk_list_pools(cache, &pools, &count) == VRK_OK) {
            write_pools(&each->pools, pools, count);
            free(pools);
        }
    }
}

void vrk_shared_stats_disown(vrk_shared_stats *shared)
{
    if (!shared->image) {
        return;
    }
    /* The fork may have come from a callback, and the call around it still points to the counters.
     */
    (void)mmap(shared->image, sizeof(image), PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    vrk_descriptor_close(&shared->file);
    shared->image = NULL;
}
