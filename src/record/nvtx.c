#include "record/nvtx.h"

#include "base/cancel.h"

#include <stdlib.h>

#if VRK_WITH_CUDA && __has_include(<nvtx3/nvToolsExt.h>)

#include <nvtx3/nvToolsExt.h>

/* Older toolkits lack the extension for memory. */
#if __has_include(<nvtx3/nvToolsExtMem.h>)
#include <nvtx3/nvToolsExtMem.h>
#define HAS_REGIONS 1
#else
#define HAS_REGIONS 0
#endif

typedef struct heap {
    struct heap *next;
    uintptr_t address;
    size_t size;
    void *handle;
} heap;

struct vrk_nvtx {
    vrk_event_log *events;
    nvtxDomainHandle_t domain;
    atomic_bool has_domain;
    vrk_mutex mutex; /* guards the rest, and keeps the entries in order */
    vrk_entries batch;
    heap *heaps;
};

/* A call that began before there was a domain has no range to end. */
static VRK_THREAD_LOCAL unsigned open_ranges;

vrk_nvtx *vrk_nvtx_create(vrk_event_log *events)
{
    vrk_nvtx *nvtx = calloc(1, sizeof *nvtx);
    if (!nvtx || !HAS_REGIONS) {
        vrk_warn(vrk_allocator_warner(events->allocator),
                 "nvtx:True cannot show blocks to Compute Sanitizer: %s",
                 nvtx ? "this build's CUDA toolkit has no nvToolsExtMem.h"
                      : "the host has no memory");
    }
    if (nvtx) {
        nvtx->events = events;
        nvtx->mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_NVTX);
        vrk_event_log_set_queue(events, VRK_FOR_NVTX, true);
    }
    return nvtx;
}

void vrk_nvtx_start(vrk_nvtx *nvtx)
{
    if (nvtx && !nvtx->has_domain) {
        VRK_NO_CANCEL;
        vrk_mutex_lock(&nvtx->mutex);
        if (!nvtx->has_domain) {
            nvtx->domain = nvtxDomainCreateA("vramkeep");
            nvtx->has_domain = true;
        }
        vrk_mutex_unlock(&nvtx->mutex);
    }
}

static nvtxEventAttributes_t attributes_of(const char *text, uint64_t payload)
{
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .payloadType = payload ? NVTX_PAYLOAD_TYPE_UNSIGNED_INT64
                                                          : NVTX_PAYLOAD_UNKNOWN,
                                   .payload.ullValue = payload,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = text};
}

void vrk_nvtx_add_marker(vrk_nvtx *nvtx, const char *text, uint64_t payload)
{
    if (nvtx && nvtx->has_domain) {
        VRK_NO_CANCEL;
        nvtxEventAttributes_t attributes = attributes_of(text, payload);
        nvtxDomainMarkEx(nvtx->domain, &attributes);
    }
}

void vrk_nvtx_begin(vrk_nvtx *nvtx, const char *name, uint64_t payload)
{
    if (nvtx && nvtx->has_domain) {
        VRK_NO_CANCEL;
        nvtxEventAttributes_t attributes = attributes_of(name, payload);
        nvtxDomainRangePushEx(nvtx->domain, &attributes);
        open_ranges++;
    }
}

#if HAS_REGIONS

#define STAMPED(type, ...) \
    (&(type){.extCompatID = NVTX_EXT_COMPATID_MEM, .structSize = sizeof(type), __VA_ARGS__})

static void add_heap(vrk_nvtx *nvtx, const nvtxMemVirtualRangeDesc_t *range)
{
    heap *added = malloc(sizeof *added);
    if (added) {
        void *handle = nvtxMemHeapRegister(
            nvtx->domain,
            STAMPED(nvtxMemHeapDesc_t, .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                    .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS, .typeSpecificDescSize = sizeof *range,
                    .typeSpecificDesc = range));
        *added = (heap){nvtx->heaps, (uintptr_t)range->ptr, range->size, handle};
        nvtx->heaps = added;
    }
}

static void add_region(const vrk_nvtx *nvtx, const heap *home,
                       const nvtxMemVirtualRangeDesc_t *range, const char *tag)
{
    nvtxMemRegionsRegister(nvtx->domain, STAMPED(nvtxMemRegionsRegisterBatch_t,
                                                 .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                                 .heap = home->handle, .regionCount = 1,
                                                 .regionDescElementSize = sizeof *range,
                                                 .regionDescElements = range));
    if (tag[0]) {
        nvtxMemRegionNameDesc_t name = {.regionRefType = NVTX_MEM_REGION_REF_TYPE_POINTER,
                                        .nameType = NVTX_MESSAGE_TYPE_ASCII,
                                        .region.pointer = range->ptr,
                                        .name.ascii = tag};
        nvtxMemRegionsName(nvtx->domain,
                           STAMPED(nvtxMemRegionsNameBatch_t, .regionCount = 1,
                                   .regionElementSize = sizeof name, .regionElements = &name));
    }
}

/* A heap must be one driver allocation, so blocks in expandable segments find none. */
static void show_memory(vrk_nvtx *nvtx, const vrk_entry *entry)
{
    nvtxMemVirtualRangeDesc_t range = {.size = entry->size, .ptr = (void *)entry->address};
    if (entry->kind == VRK_EVENT_SEGMENT_ALLOC) {
        add_heap(nvtx, &range);
        return;
    }
    heap **link = &nvtx->heaps;
    while (*link && entry->address - (*link)->address >= (*link)->size) {
        link = &(*link)->next;
    }
    heap *home = *link;
    if (home && entry->kind == VRK_EVENT_ALLOC) {
        add_region(nvtx, home, &range, vrk_site_of(nvtx->events->sites, entry->site)->tag);
    } else if (home &&
               (entry->kind == VRK_EVENT_FREE_REQUESTED || entry->kind == VRK_EVENT_FREED)) {
        nvtxMemRegionRef_t region = {.pointer = range.ptr};
        nvtxMemRegionsUnregister(nvtx->domain,
                                 STAMPED(nvtxMemRegionsUnregisterBatch_t,
                                         .refType = NVTX_MEM_REGION_REF_TYPE_POINTER, .refCount = 1,
                                         .refElementSize = sizeof region, .refElements = &region));
    } else if (home && entry->kind == VRK_EVENT_SEGMENT_FREE) {
        nvtxMemHeapUnregister(nvtx->domain, home->handle);
        *link = home->next;
        free(home);
    }
}

#endif

static void show(vrk_nvtx *nvtx, const vrk_entry *entry)
{
    static const char *const markers[] = {[VRK_EVENT_SEGMENT_ALLOC] = "segment allocated",
                                          [VRK_EVENT_SEGMENT_FREE] = "segment freed",
                                          [VRK_EVENT_SEGMENT_MAP] = "pages mapped",
                                          [VRK_EVENT_SEGMENT_UNMAP] = "pages unmapped",
                                          [VRK_EVENT_OOM] = "out of memory"};
    if (entry->kind < VRK_COUNT(markers) && markers[entry->kind]) {
        vrk_nvtx_add_marker(nvtx, markers[entry->kind], entry->size);
    }
#if HAS_REGIONS
    show_memory(nvtx, entry);
#endif
}

void vrk_nvtx_end(vrk_nvtx *nvtx)
{
    if (!nvtx || !nvtx->has_domain) {
        return;
    }
    VRK_NO_CANCEL;
    vrk_mutex_lock(&nvtx->mutex);
    VRK_EACH_CACHE (cache, nvtx->events->allocator) {
        if (vrk_cache_kind(cache) == VRK_MEMORY_DEVICE) {
            vrk_event_log_take_queue(nvtx->events, cache, VRK_FOR_NVTX, &nvtx->batch);
            for (size_t i = 0; i < nvtx->batch.count; i++) {
                show(nvtx, &nvtx->batch.items[i]);
            }
        }
    }
    vrk_mutex_unlock(&nvtx->mutex);
    if (open_ranges > 0) {
        open_ranges--;
        nvtxDomainRangePop(nvtx->domain);
    }
}

#else

vrk_nvtx *vrk_nvtx_create(vrk_event_log *events)
{
    vrk_warn(
        vrk_allocator_warner(events->allocator),
        "nvtx:True has no effect: this build was made without the CUDA toolkit's nvtx3 headers");
    return NULL;
}

void vrk_nvtx_start(vrk_nvtx *nvtx)
{
    (void)nvtx;
}

void vrk_nvtx_begin(vrk_nvtx *nvtx, const char *name, uint64_t payload)
{
    (void)nvtx, (void)name, (void)payload;
}

void vrk_nvtx_end(vrk_nvtx *nvtx)
{
    (void)nvtx;
}

void vrk_nvtx_add_marker(vrk_nvtx *nvtx, const char *text, uint64_t payload)
{
    (void)nvtx, (void)text, (void)payload;
}

#endif
