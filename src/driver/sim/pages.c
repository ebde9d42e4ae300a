/* Mapping, sharing and aliasing pages. */
#include "base/cancel.h"
#include "driver/sim/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A page's handle is one of these, or an exportable page's descriptor past them. */
enum {
    OWN_PAGE,
    SHARED_PAGE, /* of the host, so that it can have a second address */
    FIRST_DESCRIPTOR
};

static bool map_file(vrk_extent page, int file)
{
    return mmap((void *)page.address, page.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                file, 0) != MAP_FAILED;
}

static bool give_bytes(vrk_extent extent, const vrk_mapping *mapping)
{
    if (mapping->may_be_aliased && !mapping->will_be_exported) {
        for (size_t i = 0; i < extent.size / VRK_SIM_GRANULE; i++) {
            extent.granules[i].handle = SHARED_PAGE;
        }
        return mmap((void *)extent.address, extent.size, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
    }
    if (!mapping->will_be_exported) {
        return mprotect((void *)extent.address, extent.size, PROT_READ | PROT_WRITE) == 0;
    }
    VRK_NO_CANCEL;
    int file = memfd_create("vramkeep-simulated-page", MFD_CLOEXEC);
    if (file >= 0 && ftruncate(file, (off_t)extent.size) == 0 && map_file(extent, file)) {
        extent.granules->handle = FIRST_DESCRIPTOR + (uint64_t)file;
        return true;
    }
    close(file);
    return false;
}

static vrk_status sim_export_page(vrk_driver *driver, vrk_context *context, vrk_extent page,
                                  int *descriptor)
{
    (void)driver, (void)context;
    *descriptor = fcntl((int)(page.granules->handle - FIRST_DESCRIPTOR), F_DUPFD_CLOEXEC, 0);
    return *descriptor >= 0
               ? VRK_OK
               : vrk_fail(VRK_ERROR_IO, "cannot make a descriptor: %s", strerror(errno));
}

static vrk_status sim_import_page(vrk_driver *driver, vrk_context *context, vrk_extent page,
                                  int descriptor)
{
    (void)driver, (void)context;
    struct stat facts;
    if (fstat(descriptor, &facts) != 0 || facts.st_nlink > 0 ||
        (size_t)facts.st_size != page.size || !map_file(page, descriptor)) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "the simulated device cannot map it");
    }

    return VRK_OK;
}

static vrk_status sim_map(vrk_driver *driver, vrk_context *context, vrk_extent extent,
                          const vrk_mapping *mapping)
{
    vrk_sim *s = vrk_sim_of(driver);
    vrk_sim_device *device = &s->devices[context->device];
    vrk_mutex_lock(&s->mutex);
    size_t room = s->capacity - device->used;
    bool mapped = extent.size <= room && (!s->has_bytes || give_bytes(extent, mapping));
    if (mapped) {
        device->used += extent.size;
        for (size_t offset = 0; offset < extent.size; offset += mapping->page_size) {
            extent.granules[offset / VRK_SIM_GRANULE].has_handle = true;
            s->calls.pages_created++;
        }
    } else if (extent.size > room) {
        /* A real driver makes the pages that fit before it fails, and they are then undone. */
        s->calls.pages_created += room / mapping->page_size;
        s->calls.pages_released += room / mapping->page_size;
    }
    vrk_mutex_unlock(&s->mutex);
    return mapped ? VRK_OK : VRK_ERROR_OUT_OF_MEMORY;
}

static void take_bytes(vrk_extent extent)
{
    for (size_t i = 0; i < extent.size / VRK_SIM_GRANULE; i++) {
        uint64_t handle = extent.granules[i].handle;
        if (handle == SHARED_PAGE) {
            madvise((void *)(extent.address + i * VRK_SIM_GRANULE), VRK_SIM_GRANULE, MADV_REMOVE);
        } else if (handle >= FIRST_DESCRIPTOR) {
            VRK_NO_CANCEL;
            close((int)(handle - FIRST_DESCRIPTOR));
        }
        extent.granules[i].handle = OWN_PAGE;
    }
    /* Touching them now faults, as on a GPU. */
    vrk_sim_map_anonymous(extent.address, extent.size, PROT_NONE);
}

static void sim_unmap(vrk_driver *driver, vrk_context *context, vrk_extent extent, bool may_unmap)
{
    (void)may_unmap;
    vrk_sim *s = vrk_sim_of(driver);
    bool is_own = extent.granules->has_handle;
    if (s->has_bytes) {
        take_bytes(extent);
    }
    vrk_mutex_lock(&s->mutex);
    s->devices[context->device].used -= is_own ? extent.size : 0;
    s->calls.aliases_unmapped += !is_own;
    for (size_t i = 0; i < extent.size / VRK_SIM_GRANULE; i++) {
        s->calls.pages_released += extent.granules[i].has_handle;
        extent.granules[i].has_handle = false;
    }
    vrk_mutex_unlock(&s->mutex);
}

static vrk_status sim_alias(vrk_driver *driver, vrk_context *context, vrk_extent pages,
                            uintptr_t address, size_t *mapped)
{
    (void)context;
    vrk_sim *s = vrk_sim_of(driver);
    size_t count = 0;
    for (*mapped = 0; *mapped < pages.size; *mapped += VRK_SIM_GRANULE) {
        if (s->has_bytes &&
            mremap((void *)(pages.address + *mapped), 0, VRK_SIM_GRANULE,
                   MREMAP_MAYMOVE | MREMAP_FIXED, (void *)(address + *mapped)) == MAP_FAILED) {
            return vrk_fail(VRK_ERROR_DRIVER, "the host will not map a simulated page twice");
        }
        count += pages.granules[*mapped / VRK_SIM_GRANULE].has_handle;
    }
    vrk_mutex_lock(&s->mutex);
    s->calls.pages_aliased += count;
    vrk_mutex_unlock(&s->mutex);
    return VRK_OK;
}

/* Every device can reach all memory. */

static vrk_status sim_grant(vrk_driver *driver, vrk_context *context, uintptr_t address,
                            size_t size, uint64_t peers)
{
    (void)driver, (void)context, (void)address, (void)size, (void)peers;
    return VRK_OK;
}

static vrk_status sim_can_reach(vrk_driver *driver, int device, int peer, bool *is_possible)
{
    (void)driver, (void)device, (void)peer;
    *is_possible = true;
    return VRK_OK;
}

static vrk_status sim_enable_peer(vrk_driver *driver, int device, int peer)
{
    (void)driver, (void)device, (void)peer;
    return VRK_OK;
}

void vrk_sim_add_page_ops(vrk_driver_ops *ops)
{
    ops->export_page = sim_export_page;
    ops->import_page = sim_import_page;
    ops->map = sim_map;
    ops->unmap = sim_unmap;
    ops->alias = sim_alias;
    ops->grant = sim_grant;
    ops->can_reach = sim_can_reach;
    ops->enable_peer = sim_enable_peer;
}
