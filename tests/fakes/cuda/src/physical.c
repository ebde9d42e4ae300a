/* Physical handles: creating and releasing them. */
#include "capture.h"

Table physical_handles = {.tag = 2};

CUresult find_physical(CUmemGenericAllocationHandle handle, Physical **physical)
{
    FIND(*physical, physical_handles, handle);
    if (!(*physical)->references) {
        return VIOLATION(DEAD_HANDLE, CUDA_ERROR_INVALID_HANDLE, "%#llx is already released",
                         handle);
    }
    return CUDA_SUCCESS;
}

Physical *add_physical(const CUmemAllocationProp *properties, size_t size)
{
    Physical *physical = allocate_zeroed(sizeof *physical);
    *physical =
        (Physical){.properties = *properties, .backing = new_backing(size, false), .references = 1};
    physical->handle = table_add(&physical_handles, physical);
    return physical;
}

static void free_physical(Physical *physical)
{
    if (!physical->foreign) {
        devices[physical->properties.location.id].whole_bytes -= physical->backing->size;
    }
    stop_sharing(physical);
    release_backing(physical->backing);
    table_remove(&physical_handles, physical->handle);
    free(physical);
}

void free_physical_if_unused(Physical *physical)
{
    if (!physical->references && !physical->mapping_count && !is_held_by_export(physical)) {
        free_physical(physical);
    }
}

void reset_physical_handles(void)
{
    for (size_t i = 0; i < physical_handles.slots.count; i++) {
        if (physical_handles.slots.items[i]) {
            free_physical(physical_handles.slots.items[i]);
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
    *granularity = option == CU_MEM_ALLOC_GRANULARITY_RECOMMENDED ? config.recommended_granularity
                                                                  : FAKE_CUDA_GRANULARITY;
    return CUDA_SUCCESS;
}

static CUresult check_handle_types(unsigned types)
{
    unsigned supported = 0;
    if (config.descriptor_handles) {
        supported |= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    if (config.fabric_handles != FAKE_CUDA_FABRIC_ABSENT) {
        supported |= CU_MEM_HANDLE_TYPE_FABRIC;
    }
    if (types & ~supported) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    bool barred = config.fabric_handles == FAKE_CUDA_FABRIC_NOT_PERMITTED;
    return barred && (types & CU_MEM_HANDLE_TYPE_FABRIC) ? CUDA_ERROR_NOT_PERMITTED : CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    ENTER(cuMemCreate);
    TRY(check_properties(prop));
    REQUIRE(handle && flags == 0);
    REQUIRE(size > 0 && size % FAKE_CUDA_GRANULARITY == 0);
    TRY(check_handle_types(prop->requestedHandleTypes));
    if (prop->allocFlags.gpuDirectRDMACapable && !config.rdma) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (size > free_device_bytes(prop->location.id)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    devices[prop->location.id].whole_bytes += size;
    *handle = add_physical(prop, size)->handle;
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
