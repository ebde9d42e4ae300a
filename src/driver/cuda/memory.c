/* Fixed segments, and pages mapped into reserved ranges. */
#include "driver/cuda/internal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Only for calls that take memory is "out of memory" the shortage that the cache can cure. */
#define TAKE(cuda, name, ...) check_taking(cuda, "cu" #name, (cuda)->cu.name(__VA_ARGS__))

static vrk_status check_taking(vrk_cuda *cuda, const char *call, CUresult result)
{
    return result == CUDA_ERROR_OUT_OF_MEMORY ? VRK_ERROR_OUT_OF_MEMORY
                                              : vrk_cuda_check(cuda, call, result);
}

/* What the kernel could give a new program, or 0 if it will not say. */
static size_t host_available_bytes(void)
{
    static const char key[] = "MemAvailable:";
    char text[512] = "";
    int file = open("/proc/meminfo", O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return 0;
    }
    const char *line = read(file, text, sizeof text - 1) > 0 ? strstr(text, key) : NULL;
    close(file);
    return line ? strtoull(line + strlen(key), NULL, 10) * 1024 : 0;
}

static vrk_status ask_free_bytes(vrk_cuda *cuda, int device, size_t *bytes)
{
    size_t total;
    int is_integrated;
    VRK_TRY(VRK_CU(cuda, MemGetInfo, bytes, &total));
    VRK_TRY(
        VRK_CU(cuda, DeviceGetAttribute, &is_integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, device));
    if (is_integrated) {
        /* There the driver counts the page cache as used, though an allocation would evict it. */
        *bytes = vrk_max(*bytes, vrk_min(host_available_bytes(), total));
    }
    return VRK_OK;
}

static vrk_status cuda_free_bytes(vrk_driver *driver, vrk_context *context, size_t *bytes)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    return vrk_cuda_leave(&scope, ask_free_bytes(scope.cuda, context->device, bytes));
}

static vrk_status cuda_allocate(vrk_driver *driver, vrk_context *context, vrk_memory_kind kind,
                                size_t size, uintptr_t *address)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    CUdeviceptr on_device = 0;
    void *on_host = NULL;
    vrk_status status;
    if (kind == VRK_MEMORY_PINNED) {
        status = TAKE(scope.cuda, MemHostAlloc, &on_host, size, CU_MEMHOSTALLOC_PORTABLE);
    } else if (kind == VRK_MEMORY_MANAGED) {
        status = TAKE(scope.cuda, MemAllocManaged, &on_device, size, CU_MEM_ATTACH_GLOBAL);
    } else {
        status = TAKE(scope.cuda, MemAlloc, &on_device, size);
    }
    *address = on_host ? (uintptr_t)on_host : (uintptr_t)on_device;
    return vrk_cuda_leave(&scope, status);
}

static void cuda_release(vrk_driver *driver, vrk_context *context, vrk_memory_kind kind,
                         uintptr_t address, size_t size)
{
    vrk_cuda_resource resource =
        kind == VRK_MEMORY_PINNED ? VRK_CUDA_HOST_SEGMENT : VRK_CUDA_SEGMENT;
    vrk_cuda_release(driver, context, resource, address, size);
}

static CUmemAllocationProp page_properties(const vrk_cuda *cuda, int device)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .allocFlags.gpuDirectRDMACapable = cuda->paging[device].asks_for_rdma,
    };
}

static vrk_status learn_paging(vrk_cuda *cuda, int device)
{
    int has_vmm;
    int has_rdma;
    VRK_TRY(VRK_CU(cuda, DeviceGetAttribute, &has_vmm,
                   CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device));
    if (!has_vmm) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "the device has no virtual memory management");
    }
    VRK_TRY(VRK_CU(cuda, DeviceGetAttribute, &has_rdma,
                   CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device));
    cuda->paging[device].asks_for_rdma = has_rdma;
    CUmemAllocationProp properties = page_properties(cuda, device);
    size_t granule;
    VRK_TRY(VRK_CU(cuda, MemGetAllocationGranularity, &granule, &properties,
                   CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    if (!vrk_is_power_of_two(granule)) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "the driver maps in units of %zu bytes", granule);
    }
    cuda->paging[device].granule = vrk_max(granule, 2 * VRK_MIB);
    return VRK_OK;
}

static vrk_status cuda_granule(vrk_driver *driver, vrk_context *context, size_t *bytes)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    vrk_status status = learn_paging(scope.cuda, context->device);
    *bytes = scope.cuda->paging[context->device].granule;
    return vrk_cuda_leave(&scope, status);
}

static vrk_status cuda_reserve(vrk_driver *driver, vrk_context *context, size_t size,
                               uintptr_t *address)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    CUdeviceptr start = 0;
    vrk_status status = TAKE(scope.cuda, MemAddressReserve, &start, size,
                             scope.cuda->paging[context->device].granule, 0, 0);
    *address = (uintptr_t)start;
    return vrk_cuda_leave(&scope, status);
}

static void cuda_unreserve(vrk_driver *driver, vrk_context *context, uintptr_t address, size_t size)
{
    vrk_cuda_release(driver, context, VRK_CUDA_RANGE, address, size);
}

static vrk_status set_access(vrk_cuda *cuda, uintptr_t address, size_t size, uint64_t devices)
{
    CUmemAccessDesc rights[VRK_MAX_DEVICES];
    size_t count = 0;
    for (; devices; devices &= devices - 1) {
        rights[count++] = (CUmemAccessDesc){
            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = __builtin_ctzll(devices)},
            .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
    }
    return TAKE(cuda, MemSetAccess, address, size, rights, count);
}

static void undo_pages(vrk_cuda *cuda, vrk_context *context, vrk_extent extent, size_t mapped,
                       bool may_unmap)
{
    void (*give_back)(vrk_driver *, vrk_context *, vrk_cuda_resource, uint64_t, size_t) =
        may_unmap ? vrk_cuda_release : vrk_cuda_defer_release;
    if (mapped) {
        give_back(&cuda->driver, context, VRK_CUDA_MAPPING, extent.address, mapped);
    }
    for (size_t i = 0; i < extent.size / cuda->paging[context->device].granule; i++) {
        if (extent.granules[i].has_handle) {
            give_back(&cuda->driver, context, VRK_CUDA_HANDLE, extent.granules[i].handle, 0);
            extent.granules[i].has_handle = false;
        }
    }
}

/* All pages are made before any is mapped, so a lack of memory leaves nothing to unmap. */
static vrk_status map_pages(vrk_cuda *cuda, vrk_context *context, vrk_extent extent,
                            const vrk_mapping *mapping)
{
    CUmemAllocationProp properties = page_properties(cuda, context->device);
    size_t granule = cuda->paging[context->device].granule;
    vrk_status status = VRK_OK;
    for (size_t made = 0; status == VRK_OK && made < extent.size; made += mapping->page_size) {
        CUmemGenericAllocationHandle handle = 0;
        status = TAKE(cuda, MemCreate, &handle, vrk_min(mapping->page_size, extent.size - made),
                      &properties, 0);
        extent.granules[made / granule].handle = handle;
        extent.granules[made / granule].has_handle = status == VRK_OK;
    }
    size_t mapped = 0;
    while (status == VRK_OK && mapped < extent.size) {
        size_t size = vrk_min(mapping->page_size, extent.size - mapped);
        status = TAKE(cuda, MemMap, extent.address + mapped, size, 0,
                      extent.granules[mapped / granule].handle, 0);
        mapped += status == VRK_OK ? size : 0;
    }
    if (status == VRK_OK) {
        status = set_access(cuda, extent.address, extent.size,
                            mapping->peers | (uint64_t)1 << context->device);
    }
    if (status != VRK_OK) {
        undo_pages(cuda, context, extent, mapped, mapping->may_unmap);
    }
    return status;
}

static bool is_refusal(vrk_status status)
{
    return status == VRK_ERROR_DRIVER || status == VRK_ERROR_NOT_SUPPORTED;
}

static vrk_status cuda_map(vrk_driver *driver, vrk_context *context, vrk_extent extent,
                           const vrk_mapping *mapping)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    vrk_cuda_paging *paging = &cuda->paging[context->device];
    vrk_cuda_retry_releases(driver, mapping->may_unmap ? context->device : VRK_NO_DEVICE);
    if (vrk_cuda_has_deferred_unmap(cuda, extent.address, extent.size)) {
        return vrk_fail(VRK_ERROR_DRIVER, "pages that could not be unmapped are still in the way");
    }
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    vrk_status status = map_pages(cuda, context, extent, mapping);
    if (is_refusal(status) && !paging->has_worked && paging->asks_for_rdma &&
        !vrk_cuda_has_deferred_unmap(cuda, extent.address, extent.size)) {
        /* WSL2 advertises RDMA, and then fails the last step of such a mapping. */
        paging->asks_for_rdma = false;
        status = map_pages(cuda, context, extent, mapping);
        if (!is_refusal(status)) {
            vrk_warn(cuda->warner,
                     "device %d refuses the RDMA-capable pages that it advertises, so expandable "
                     "segments use ordinary ones",
                     context->device);
        }
    }
    if (is_refusal(status)) {
        status = paging->has_worked ? VRK_ERROR_DRIVER : VRK_ERROR_NOT_SUPPORTED;
    }
    paging->has_worked |= status == VRK_OK;
    return vrk_cuda_leave(&scope, status);
}

static void cuda_unmap(vrk_driver *driver, vrk_context *context, vrk_extent extent, bool may_unmap)
{
    undo_pages(vrk_cuda_of(driver), context, extent, extent.size, may_unmap);
}

static vrk_status cuda_grant(vrk_driver *driver, vrk_context *context, uintptr_t address,
                             size_t size, uint64_t peers)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    return vrk_cuda_leave(&scope, set_access(scope.cuda, address, size, peers));
}

void vrk_cuda_add_memory_ops(vrk_driver_ops *ops)
{
    ops->free_bytes = cuda_free_bytes;
    ops->allocate = cuda_allocate;
    ops->release = cuda_release;
    ops->granule = cuda_granule;
    ops->reserve = cuda_reserve;
    ops->unreserve = cuda_unreserve;
    ops->map = cuda_map;
    ops->unmap = cuda_unmap;
    ops->grant = cuda_grant;
}
