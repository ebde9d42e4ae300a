/* Physical handles: creating, releasing and sharing them. */
#include "capture.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

/* An exported descriptor is the reading end of a pipe, so the writing end shows when it closes. */
typedef struct {
    Physical *physical;
    int writer;
} Export;

Table physical_handles = {.tag = 2};

static VECTOR(Export) exports;

CUresult find_physical(CUmemGenericAllocationHandle handle, Physical **physical)
{
    FIND(*physical, physical_handles, handle);
    if (!(*physical)->references) {
        return VIOLATION(DEAD_HANDLE, CUDA_ERROR_INVALID_HANDLE, "%#llx is already released",
                         handle);
    }
    return CUDA_SUCCESS;
}

void free_physical_if_unused(Physical *physical)
{
    if (physical->references || physical->mapping_count || physical->export_count) {
        return;
    }
    devices[physical->properties.location.id].whole_bytes -= physical->backing->size;
    release_backing(physical->backing);
    table_remove(&physical_handles, physical->handle);
    free(physical);
}

static void forget_export(size_t index)
{
    Export export = exports.items[index];
    exports.items[index] = exports.items[--exports.count];
    close(export.writer);
    export.physical->export_count--;
    free_physical_if_unused(export.physical);
}

void forget_closed_exports(void)
{
    for (size_t i = exports.count; i-- > 0;) {
        struct pollfd writer = {.fd = exports.items[i].writer};
        if (poll(&writer, 1, 0) > 0) {
            forget_export(i);
        }
    }
}

void reset_physical_handles(void)
{
    while (exports.count) {
        forget_export(exports.count - 1);
    }
    for (size_t i = 0; i < physical_handles.slots.count; i++) {
        Physical *physical = physical_handles.slots.items[i];
        if (physical) {
            physical->references = 0;
            free_physical_if_unused(physical);
        }
    }
}

static CUresult check_properties(const CUmemAllocationProp *prop)
{
    static const unsigned char zeroes[sizeof prop->allocFlags.reserved];
    if (!config.vmm) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    REQUIRE(prop && prop->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE(prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    REQUIRE(!prop->win32HandleMetaData && !prop->allocFlags.usage);
    REQUIRE(memcmp(prop->allocFlags.reserved, zeroes, sizeof zeroes) == 0);
    return check_device(prop->location.id);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    ENTER(cuMemGetAllocationGranularity);
    TRY(check_properties(prop));
    REQUIRE(granularity && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    *granularity = FAKE_CUDA_GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    ENTER(cuMemCreate);
    TRY(check_properties(prop));
    REQUIRE(handle && flags == 0);
    REQUIRE(size > 0 && size % FAKE_CUDA_GRANULARITY == 0);
    if (prop->requestedHandleTypes > CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        (prop->allocFlags.gpuDirectRDMACapable && !config.rdma)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (size > free_device_bytes(prop->location.id)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    devices[prop->location.id].whole_bytes += size;
    Physical *physical = allocate_zeroed(sizeof *physical);
    *physical =
        (Physical){.properties = *prop, .backing = new_backing(size, false), .references = 1};
    *handle = physical->handle = table_add(&physical_handles, physical);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER(cuMemRelease);
    TRY(check_unmap_allowed());
    Physical *physical;
    TRY(find_physical(handle, &physical));
    physical->references--;
    free_physical_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    ENTER(cuMemRetainAllocationHandle);
    REQUIRE(handle);
    const Mapping *mapping = mapping_at((uintptr_t)addr);
    if (!mapping || !mapping->physical) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    mapping->physical->references++;
    *handle = mapping->physical->handle;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
                                                CUmemGenericAllocationHandle handle)
{
    ENTER(cuMemGetAllocationPropertiesFromHandle);
    REQUIRE(prop);
    Physical *physical;
    TRY(find_physical(handle, &physical));
    *prop = physical->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    ENTER(cuMemExportToShareableHandle);
    Physical *physical;
    TRY(find_physical(handle, &physical));
    REQUIRE(shareableHandle && flags == 0);
    REQUIRE(handleType && handleType == physical->properties.requestedHandleTypes);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    Export export = {physical, ends[1]};
    PUSH(exports, export);
    physical->export_count++;
    *(int *)shareableHandle = ends[0];
    return CUDA_SUCCESS;
}

/* Only descriptors exported by this process can be imported. */
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    ENTER(cuMemImportFromShareableHandle);
    struct stat wanted;
    REQUIRE(handle && shHandleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    REQUIRE(fstat((int)(intptr_t)osHandle, &wanted) == 0);
    for (size_t i = 0; i < exports.count; i++) {
        struct stat known;
        if (fstat(exports.items[i].writer, &known) == 0 && known.st_dev == wanted.st_dev &&
            known.st_ino == wanted.st_ino) {
            exports.items[i].physical->references++;
            *handle = exports.items[i].physical->handle;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}
