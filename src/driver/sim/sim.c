#include "driver/sim/sim.h"

#include "base/cancel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define GRANULE (2 * VRK_MIB)
#define SMALLEST_ALLOCATION ((size_t)512)

typedef struct sim_device {
    vrk_context context;
    size_t used;
} sim_device;

typedef struct sim {
    vrk_driver driver;
    bool has_bytes;
    size_t capacity;
    pthread_key_t current_device;
    vrk_mutex mutex; /* guards the rest */
    uintptr_t next_address;
    vrk_sim_calls calls;
    sim_device devices[VRK_MAX_DEVICES];
} sim;

static sim *sim_of(vrk_driver *driver)
{
    return VRK_CONTAINER(driver, sim, driver);
}

static int current_device(const sim *s)
{
    return s->driver.device_count == 1 ? 0 : (int)(intptr_t)pthread_getspecific(s->current_device);
}

/* A simulated stream is a handle on a device: the same handle elsewhere is another stream. */
static vrk_stream_key key_of(vrk_stream stream, int device)
{
    return (stream ? (uintptr_t)stream : 1) ^ ((uint64_t)(device + 1) << 56);
}

static vrk_stream_key sim_identify(vrk_driver *driver, vrk_stream stream)
{
    return key_of(stream, current_device(sim_of(driver)));
}

static vrk_stream_key sim_identify_on(vrk_driver *driver, vrk_stream stream, int device)
{
    (void)driver;
    return key_of(stream, device);
}

static vrk_status sim_resolve(vrk_driver *driver, vrk_stream stream, int device,
                              vrk_stream_facts *facts)
{
    sim *s = sim_of(driver);
    if (device == VRK_DEVICE_OF_STREAM) {
        device = current_device(s);
    }
    *facts =
        (vrk_stream_facts){.context = &s->devices[device].context, .key = key_of(stream, device)};
    return VRK_OK;
}

static vrk_status sim_describe(vrk_driver *driver, int device, vrk_device_facts *facts)
{
    *facts = (vrk_device_facts){.name = "simulated", .total_bytes = sim_of(driver)->capacity};
    snprintf(facts->uuid, sizeof facts->uuid, "SIM-%d", device);
    return VRK_OK;
}

static vrk_status sim_free_bytes(vrk_driver *driver, vrk_context *context, size_t *bytes)
{
    sim *s = sim_of(driver);
    vrk_mutex_lock(&s->mutex);
    *bytes = s->capacity - s->devices[context->device].used;
    vrk_mutex_unlock(&s->mutex);
    return VRK_OK;
}

static void *map_anonymous(uintptr_t address, size_t size, int protection)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    return mmap((void *)address, size, protection, flags, -1, 0);
}

/* Gives addresses aligned as a GPU's are, or 0. The mutex is held. */
static uintptr_t take_addresses(sim *s, size_t size, int protection)
{
    size = vrk_round_up(size, GRANULE);
    if (!s->has_bytes) {
        s->next_address += size;
        return s->next_address - size;
    }
    char *start = map_anonymous(0, size + GRANULE, protection);
    if (start == MAP_FAILED) {
        return 0;
    }
    size_t lead = vrk_round_up((uintptr_t)start, GRANULE) - (uintptr_t)start;
    if (lead) {
        munmap(start, lead);
    }
    munmap(start + lead + size, GRANULE - lead);
    return (uintptr_t)start + lead;
}

static void give_addresses(const sim *s, uintptr_t address, size_t size)
{
    if (s->has_bytes) {
        munmap((void *)address, vrk_round_up(size, GRANULE));
    }
}

static size_t footprint(vrk_memory_kind kind, size_t size)
{
    return kind == VRK_MEMORY_DEVICE ? vrk_round_up(size, SMALLEST_ALLOCATION) : 0;
}

static vrk_status sim_allocate(vrk_driver *driver, vrk_context *context, vrk_memory_kind kind,
                               size_t size, uintptr_t *address)
{
    sim *s = sim_of(driver);
    sim_device *device = &s->devices[context->device];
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
    sim *s = sim_of(driver);
    give_addresses(s, address, size);
    vrk_mutex_lock(&s->mutex);
    s->devices[context->device].used -= footprint(kind, size);
    s->calls.segments_freed++;
    s->calls.segment_bytes_freed += size;
    vrk_mutex_unlock(&s->mutex);
}

static vrk_status sim_granule(vrk_driver *driver, vrk_context *context, vrk_granules *granules)
{
    (void)driver, (void)context;
    *granules = (vrk_granules){GRANULE, GRANULE};
    return VRK_OK;
}

static vrk_status sim_reserve(vrk_driver *driver, vrk_context *context, size_t size,
                              uintptr_t *address)
{
    (void)context;
    sim *s = sim_of(driver);
    vrk_mutex_lock(&s->mutex);
    *address = take_addresses(s, size, PROT_NONE);
    s->calls.ranges_reserved += *address != 0;
    vrk_mutex_unlock(&s->mutex);
    return *address ? VRK_OK : VRK_ERROR_OUT_OF_MEMORY;
}

static void sim_unreserve(vrk_driver *driver, vrk_context *context, uintptr_t address, size_t size)
{
    (void)context;
    sim *s = sim_of(driver);
    give_addresses(s, address, size);
    vrk_mutex_lock(&s->mutex);
    s->calls.ranges_freed++;
    vrk_mutex_unlock(&s->mutex);
}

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
        for (size_t i = 0; i < extent.size / GRANULE; i++) {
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
    sim *s = sim_of(driver);
    sim_device *device = &s->devices[context->device];
    vrk_mutex_lock(&s->mutex);
    size_t room = s->capacity - device->used;
    bool mapped = extent.size <= room && (!s->has_bytes || give_bytes(extent, mapping));
    if (mapped) {
        device->used += extent.size;
        for (size_t offset = 0; offset < extent.size; offset += mapping->page_size) {
            extent.granules[offset / GRANULE].has_handle = true;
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
    for (size_t i = 0; i < extent.size / GRANULE; i++) {
        uint64_t handle = extent.granules[i].handle;
        if (handle == SHARED_PAGE) {
            madvise((void *)(extent.address + i * GRANULE), GRANULE, MADV_REMOVE);
        } else if (handle >= FIRST_DESCRIPTOR) {
            VRK_NO_CANCEL;
            close((int)(handle - FIRST_DESCRIPTOR));
        }
        extent.granules[i].handle = OWN_PAGE;
    }
    /* Touching them now faults, as on a GPU. */
    map_anonymous(extent.address, extent.size, PROT_NONE);
}

static void sim_unmap(vrk_driver *driver, vrk_context *context, vrk_extent extent, bool may_unmap)
{
    (void)may_unmap;
    sim *s = sim_of(driver);
    bool is_own = extent.granules->has_handle;
    if (s->has_bytes) {
        take_bytes(extent);
    }
    vrk_mutex_lock(&s->mutex);
    s->devices[context->device].used -= is_own ? extent.size : 0;
    s->calls.aliases_unmapped += !is_own;
    for (size_t i = 0; i < extent.size / GRANULE; i++) {
        s->calls.pages_released += extent.granules[i].has_handle;
        extent.granules[i].has_handle = false;
    }
    vrk_mutex_unlock(&s->mutex);
}

static vrk_status sim_alias(vrk_driver *driver, vrk_context *context, vrk_extent pages,
                            uintptr_t address, size_t *mapped)
{
    (void)context;
    sim *s = sim_of(driver);
    size_t count = 0;
    for (*mapped = 0; *mapped < pages.size; *mapped += GRANULE) {
        if (s->has_bytes &&
            mremap((void *)(pages.address + *mapped), 0, GRANULE, MREMAP_MAYMOVE | MREMAP_FIXED,
                   (void *)(address + *mapped)) == MAP_FAILED) {
            return vrk_fail(VRK_ERROR_DRIVER, "the host will not map a simulated page twice");
        }
        count += pages.granules[*mapped / GRANULE].has_handle;
    }
    vrk_mutex_lock(&s->mutex);
    s->calls.pages_aliased += count;
    vrk_mutex_unlock(&s->mutex);
    return VRK_OK;
}

static vrk_status check_has_bytes(vrk_driver *driver)
{
    return sim_of(driver)->has_bytes
               ? VRK_OK
               : vrk_fail(VRK_ERROR_NOT_SUPPORTED, "this simulated memory has no contents");
}

static vrk_status sim_fill(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                           vrk_filling filling)
{
    (void)context, (void)stream;
    VRK_TRY(check_has_bytes(driver));
    memset((void *)filling.address, filling.byte, filling.size);
    return VRK_OK;
}

static vrk_status sim_read(vrk_driver *driver, vrk_context *context, uintptr_t address, size_t size,
                           void *bytes)
{
    (void)context;
    VRK_TRY(check_has_bytes(driver));
    memcpy(bytes, (void *)address, size);
    return VRK_OK;
}

static vrk_status sim_start_copy(vrk_driver *driver, vrk_context *context, vrk_copier **copier,
                                 vrk_copy copy)
{
    (void)context, (void)copier;
    if (sim_of(driver)->has_bytes) {
        memcpy((void *)(copy.to_host ? copy.host : copy.device),
               (void *)(copy.to_host ? copy.device : copy.host), copy.size);
    }
    return VRK_OK;
}

static vrk_status sim_finish_copies(vrk_driver *driver, vrk_context *context, vrk_copier *copier)
{
    (void)driver, (void)context, (void)copier;
    return VRK_OK;
}

static int sim_current_device(vrk_driver *driver)
{
    return current_device(sim_of(driver));
}

/* The rest have nothing to do: every device can reach all memory, and no work is ever pending. */

static vrk_status sim_retry_releases(vrk_driver *driver, int unmap_device)
{
    (void)driver, (void)unmap_device;
    return VRK_OK;
}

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

static vrk_status sim_record_all(vrk_driver *driver, vrk_context *context, vrk_driver_event **event)
{
    (void)driver, (void)context;
    *event = NULL;
    return VRK_OK;
}

static vrk_status sim_record(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                             vrk_stream_key identity, vrk_driver_event **event)
{
    (void)stream, (void)identity;
    return sim_record_all(driver, context, event);
}

static vrk_status sim_query(vrk_driver *driver, vrk_context *context,
                            vrk_driver_event *const *events, size_t count, size_t *finished)
{
    (void)driver, (void)context, (void)events;
    *finished = count;
    return VRK_OK;
}

static vrk_status sim_ask_capture(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                  vrk_stream_facts *facts)
{
    (void)driver, (void)context, (void)stream;
    facts->is_capturing = false;
    return VRK_OK;
}

static vrk_status sim_await(vrk_driver *driver, vrk_context *context, vrk_driver_event *event)
{
    (void)driver, (void)context, (void)event;
    return VRK_OK;
}

static vrk_status sim_order_after(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                  vrk_driver_event *event)
{
    (void)stream;
    return sim_await(driver, context, event);
}

static void sim_drop_event(vrk_driver *driver, vrk_context *context, vrk_driver_event *event)
{
    (void)driver, (void)context, (void)event;
}

static vrk_status sim_synchronize(vrk_driver *driver, vrk_context *context)
{
    return sim_await(driver, context, NULL);
}

static vrk_context *sim_known_primary(vrk_driver *driver, int device)
{
    return &sim_of(driver)->devices[device].context;
}

static void sim_forget(vrk_driver *driver, vrk_context *context)
{
    (void)driver, (void)context;
}

static void sim_close(vrk_driver *driver)
{
    sim *s = sim_of(driver);
    pthread_key_delete(s->current_device);
    free(s);
}

/* No stream is ever reported as capturing, so the other operations on captures are never called. */
static const vrk_driver_ops sim_ops = {
    .identify = sim_identify,
    .identify_on = sim_identify_on,
    .resolve = sim_resolve,
    .describe = sim_describe,
    .free_bytes = sim_free_bytes,
    .allocate = sim_allocate,
    .release = sim_release,
    .retry_releases = sim_retry_releases,
    .granule = sim_granule,
    .reserve = sim_reserve,
    .unreserve = sim_unreserve,
    .map = sim_map,
    .unmap = sim_unmap,
    .grant = sim_grant,
    .alias = sim_alias,
    .can_reach = sim_can_reach,
    .enable_peer = sim_enable_peer,
    .export_page = sim_export_page,
    .import_page = sim_import_page,
    .start_copy = sim_start_copy,
    .finish_copies = sim_finish_copies,
    .record = sim_record,
    .record_all = sim_record_all,
    .query = sim_query,
    .ask_capture = sim_ask_capture,
    .await = sim_await,
    .order_after = sim_order_after,
    .drop_event = sim_drop_event,
    .synchronize = sim_synchronize,
    .fill = sim_fill,
    .read = sim_read,
    .current_device = sim_current_device,
    .known_primary = sim_known_primary,
    .forget = sim_forget,
    .close = sim_close,
};

vrk_status vrk_sim_open(const vrk_settings *settings, bool has_bytes, vrk_driver **driver)
{
    sim *s = calloc(1, sizeof *s);
    if (!s || pthread_key_create(&s->current_device, NULL) != 0) {
        free(s);
        return vrk_fail_host_memory();
    }
    s->driver.ops = sim_ops;
    s->driver.device_count = (int)settings->sim_devices;
    s->driver.is_simulated = true;
    s->has_bytes = has_bytes;
    s->capacity = settings->sim_capacity;
    s->next_address = (uintptr_t)1 << 32;
    s->mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_LEAF);
    for (int i = 0; i < s->driver.device_count; i++) {
        s->devices[i].context.device = i;
        s->devices[i].context.is_primary = true;
        s->devices[i].used = vrk_min(settings->sim_outside, s->capacity);
    }
    *driver = &s->driver;
    return VRK_OK;
}

vrk_status vrk_sim_choose_device(vrk_driver *driver, int device)
{
    if (pthread_setspecific(sim_of(driver)->current_device, (void *)(intptr_t)device) != 0) {
        return vrk_fail_host_memory();
    }
    return VRK_OK;
}

vrk_sim_calls vrk_sim_count_calls(vrk_driver *driver)
{
    sim *s = sim_of(driver);
    vrk_mutex_lock(&s->mutex);
    vrk_sim_calls calls = s->calls;
    vrk_mutex_unlock(&s->mutex);
    return calls;
}
