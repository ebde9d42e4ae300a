/* Segments, and ranges of addresses. */
#include "driver/sim/internal.h"

#include <sys/mman.h>

#define SMALLEST_ALLOCATION ((size_t)512)

void *vrk_sim_map_anonymous(uintptr_t address, size_t size, int protection)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    return mmap((void *)address, size, protection, flags, -1, 0);
}

/* Gives addresses aligned as a GPU's are, or 0. The mutex is held. */
static uintptr_t take_addresses(vrk_sim *s, size_t size, int protection)
{
    size = vrk_round_up(size, VRK_SIM_GRANULE);
    if (!s->has_bytes) {
        s->next_address += size;
        return s->next_address - size;
    }
    char *start = vrk_sim_map_anonymous(0, size + VRK_SIM_GRANULE, protection);
    if (start == MAP_FAILED) {
        return 0;
    }
    size_t lead = vrk_round_up((uintptr_t)start, VRK_SIM_GRANULE) - (uintptr_t)start;
    if (lead) {
        munmap(start, lead);
    }
    munmap(start + lead + size, VRK_SIM_GRANULE - lead);
    return (uintptr_t)start + lead;
}

static void give_addresses(const vrk_sim *s, uintptr_t address, size_t size)
{
    if (s->has_bytes) {
        munmap((void *)address, vrk_round_up(size, VRK_SIM_GRANULE));
    }
}

static size_t footprint(vrk_memory_kind kind, size_t size)
{
    return kind == VRK_MEMORY_DEVICE ? vrk_round_up(size, SMALLEST_ALLOCATION) : 0;
}

static vrk_status sim_allocate(vrk_driver *driver, vrk_context *context, vrk_memory_kind kind,
                               size_t size, uintptr_t *address)
{
    vrk_sim *s = vrk_sim_of(driver);
    vrk_sim_device *device = &s->devices[context->device];
    size_t charge = footprint(kind, size);
    vrk_mutex_lock(&s->mutex);
    bool fits = charge <= s->capacity - device->used;
    *address = fits ? take_addresses(s, size, PROT_READ | PROT_WRITE) : 0;
    if (*address) {
        device->used += charge;
        s->calls.segments_allocated++;
        s->calls.segment_bytes_allocated += size;
    }
    vrk_mutex_unlock(&s->mutex);
    return *address ? VRK_OK : VRK_ERROR_OUT_OF_MEMORY;
}

static void sim_release(vrk_driver *driver, vrk_context *context, vrk_memory_kind kind,
                        uintptr_t address, size_t size)
{
    vrk_sim *s = vrk_sim_of(driver);
    give_addresses(s, address, size);
    vrk_mutex_lock(&s->mutex);
    s->devices[context->device].used -= footprint(kind, size);
    s->calls.segments_freed++;
    s->calls.segment_bytes_freed += size;
    vrk_mutex_unlock(&s->mutex);
}

static vrk_status sim_retry_releases(vrk_driver *driver, int unmap_device)
{
    (void)driver, (void)unmap_device;
    return VRK_OK;
}

static vrk_status sim_granule(vrk_driver *driver, vrk_context *context, vrk_granules *granules)
{
    (void)driver, (void)context;
    *granules = (vrk_granules){VRK_SIM_GRANULE, VRK_SIM_GRANULE};
    return VRK_OK;
}

static vrk_status sim_reserve(vrk_driver *driver, vrk_context *context, size_t size,
                              uintptr_t *address)
{
    (void)context;
    vrk_sim *s = vrk_sim_of(driver);
    vrk_mutex_lock(&s->mutex);
    *address = take_addresses(s, size, PROT_NONE);
    s->calls.ranges_reserved += *address != 0;
    vrk_mutex_unlock(&s->mutex);
    return *address ? VRK_OK : VRK_ERROR_OUT_OF_MEMORY;
}

static void sim_unreserve(vrk_driver *driver, vrk_context *context, uintptr_t address, size_t size)
{
    (void)context;
    vrk_sim *s = vrk_sim_of(driver);
    give_addresses(s, address, size);
    vrk_mutex_lock(&s->mutex);
    s->calls.ranges_freed++;
    vrk_mutex_unlock(&s->mutex);
}

void vrk_sim_add_memory_ops(vrk_driver_ops *ops)
{
    ops->allocate = sim_allocate;
    ops->release = sim_release;
    ops->retry_releases = sim_retry_releases;
    ops->granule = sim_granule;
    ops->reserve = sim_reserve;
    ops->unreserve = sim_unreserve;
}
