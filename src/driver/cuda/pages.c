/* Pages, and the reserved ranges that they are mapped into. */
#include "driver/cuda/scope.h"

/* Headers before 12.3 lack these. */
enum {
    HANDLE_TYPE_FABRIC = 8,
    ATTRIBUTE_FABRIC_SUPPORTED = 128
};

static CUmemAllocationProp page_properties(const vrk_cuda *cuda, int device)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .allocFlags.gpuDirectRDMACapable = cuda->paging[device].asks_for_rdma,
    };
}

/* A driver that does not know an attribute does not have the feature. */
static unsigned handle_types_of(const vrk_cuda *cuda, int device)
{
    int has_descriptors = 0;
    int has_fabric = 0;
    cuda->cu.DeviceGetAttribute(
        &has_descriptors, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, device);
    if (cuda->cu.version >= 12030) {
        cuda->cu.DeviceGetAttribute(&has_fabric, (CUdevice_attribute)ATTRIBUTE_FABRIC_SUPPORTED,
                                    device);
    }
    return has_descriptors
               ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | (has_fabric ? HANDLE_TYPE_FABRIC : 0)
               : 0;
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
    size_t recommended;
    VRK_TRY(VRK_CU(cuda, MemGetAllocationGranularity, &recommended, &properties,
                   CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    if (!vrk_is_power_of_two(granule) || !vrk_is_power_of_two(recommended)) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "the driver maps in units of %zu bytes", granule);
    }
    cuda->paging[device].granule = vrk_max(granule, 2 * VRK_MIB);
    cuda->paging[device].export_granule = vrk_max(recommended, cuda->paging[device].granule);
    cuda->paging[device].handle_types = handle_types_of(cuda, device);
    return VRK_OK;
}

static vrk_status cuda_granule(vrk_driver *driver, vrk_context *context, vrk_granules *granules)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    vrk_status status = learn_paging(scope.cuda, context->device);
    const vrk_cuda_paging *paging = &scope.cuda->paging[context->device];
    *granules = (vrk_granules){paging->granule, paging->export_granule};
    return vrk_cuda_leave(&scope, status);
}

static vrk_status cuda_reserve(vrk_driver *driver, vrk_context *context, size_t size,
                               uintptr_t *address)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    CUdeviceptr start = 0;
    vrk_status status = VRK_TAKE(scope.cuda, MemAddressReserve, &start, size,
                                 scope.cuda->paging[context->device].export_granule, 0, 0);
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
    return VRK_TAKE(cuda, MemSetAccess, address, size, rights, count);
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

/* Fabric handles need a channel that the user may not be allowed to open. NCCL does without too. */
static vrk_status create_page(vrk_cuda *cuda, int device, size_t size, bool is_exportable,
                              vrk_granule *first)
{
    unsigned *types = &cuda->paging[device].handle_types;
    CUmemAllocationProp properties = page_properties(cuda, device);
    CUmemGenericAllocationHandle handle = 0;
    properties.requestedHandleTypes = (CUmemAllocationHandleType)(is_exportable ? *types : 0);
    CUresult result = cuda->cu.MemCreate(&handle, size, &properties, 0);
    if (is_exportable && *types & HANDLE_TYPE_FABRIC &&
        (result == CUDA_ERROR_NOT_PERMITTED || result == CUDA_ERROR_NOT_SUPPORTED)) {
        *types = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        result = cuda->cu.MemCreate(&handle, size, &properties, 0);
    }
    first->handle = handle;
    first->has_handle = result == CUDA_SUCCESS;
    return vrk_cuda_check_taking(cuda, "cuMemCreate", result);
}

/* All pages are made before any is mapped, so a lack of memory leaves nothing to unmap. */
static vrk_status map_pages(vrk_cuda *cuda, vrk_context *context, vrk_extent extent,
                            const vrk_mapping *mapping)
{
    size_t granule = cuda->paging[context->device].granule;
    vrk_status status = VRK_OK;
    for (size_t made = 0; status == VRK_OK && made < extent.size; made += mapping->page_size) {
        status = create_page(cuda, context->device, vrk_min(mapping->page_size, extent.size - made),
                             mapping->is_exportable, &extent.granules[made / granule]);
    }
    size_t mapped = 0;
    while (status == VRK_OK && mapped < extent.size) {
        size_t size = vrk_min(mapping->page_size, extent.size - mapped);
        status = VRK_TAKE(cuda, MemMap, extent.address + mapped, size, 0,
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
    if (mapping->is_exportable && !paging->handle_types) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "the device cannot export its memory");
    }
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

static vrk_status cuda_alias(vrk_driver *driver, vrk_context *context, vrk_extent pages,
                             uintptr_t address, size_t *mapped)
{
    vrk_cuda_scope scope;
    *mapped = 0;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    size_t granule = scope.cuda->paging[context->device].granule;
    vrk_status status = VRK_OK;
    for (size_t end = granule; status == VRK_OK && end <= pages.size; end += granule) {
        if (end == pages.size || pages.granules[end / granule].has_handle) {
            status = VRK_CU(scope.cuda, MemMap, address + *mapped, end - *mapped, 0,
                            pages.granules[*mapped / granule].handle, 0);
            *mapped = status == VRK_OK ? end : *mapped;
        }
    }
    return vrk_cuda_leave(&scope, status);
}

static vrk_status cuda_export_page(vrk_driver *driver, vrk_context *context, vrk_extent page,
                                   int *descriptor)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    return vrk_cuda_leave(&scope, VRK_CU(scope.cuda, MemExportToShareableHandle, descriptor,
                                         page.granules->handle,
                                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
}

static vrk_status import_page(vrk_cuda *cuda, vrk_context *context, vrk_extent page, int descriptor)
{
    CUmemGenericAllocationHandle handle;
    VRK_TRY(VRK_CU(cuda, MemImportFromShareableHandle, &handle, (void *)(intptr_t)descriptor,
                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    *page.granules = (vrk_granule){.handle = handle, .has_handle = true};
    vrk_status status = VRK_CU(cuda, MemMap, page.address, page.size, 0, handle, 0);
    size_t mapped = status == VRK_OK ? page.size : 0;
    if (mapped) {
        status = set_access(cuda, page.address, page.size, (uint64_t)1 << context->device);
    }
    if (status != VRK_OK) {
        undo_pages(cuda, context, page, mapped, false);
    }
    return status;
}

static vrk_status cuda_import_page(vrk_driver *driver, vrk_context *context, vrk_extent page,
                                   int descriptor)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    return vrk_cuda_leave(&scope, import_page(scope.cuda, context, page, descriptor));
}

void vrk_cuda_add_page_ops(vrk_driver_ops *ops)
{
    ops->granule = cuda_granule;
    ops->reserve = cuda_reserve;
    ops->unreserve = cuda_unreserve;
    ops->map = cuda_map;
    ops->unmap = cuda_unmap;
    ops->grant = cuda_grant;
    ops->alias = cuda_alias;
    ops->export_page = cuda_export_page;
    ops->import_page = cuda_import_page;
}
