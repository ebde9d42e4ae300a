/* Reserved addresses, the mappings in them, and each device's rights to those. */
#include "capture.h"

#include <unistd.h>

static RangeSet reservations;
static size_t reserved_bytes;

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    ENTER(cuMemAddressReserve);
    if (!config.vmm) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    REQUIRE(ptr && flags == 0);
    REQUIRE(size > 0 && size % page == 0 && addr % page == 0);
    REQUIRE((alignment & (alignment - 1)) == 0);
    if (size > config.max_reservation || size > config.address_space - reserved_bytes) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    /* The hint is ignored, and no more alignment is given than was asked for. */
    Range *reservation = allocate_zeroed(sizeof *reservation);
    reservation->size = size;
    size_t least = config.aligns_ranges ? FAKE_CUDA_GRANULARITY : page;
    if (!claim_addresses(reservation, alignment > least ? alignment : least, 0)) {
        free(reservation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    ranges_add(&reservations, reservation);
    reserved_bytes += size;
    *ptr = reservation->base;
    return CUDA_SUCCESS;
}

static void free_reservation(Range *reservation)
{
    reserved_bytes -= reservation->size;
    spoil_detached_uses(reservation);
    ranges_remove(&reservations, reservation);
    release_addresses(reservation);
    free(reservation);
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    ENTER(cuMemAddressFree);
    Range *reservation = ranges_find(&reservations, ptr, 1);
    REQUIRE(reservation && reservation->base == ptr && reservation->size == size);
    bool still_mapped = ranges_find(&mappings, ptr, size);
    REQUIRE(!still_mapped);
    free_reservation(reservation);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    ENTER(cuMemMap);
    Physical *physical;
    TRY(find_physical(handle, &physical));
    REQUIRE(offset == 0 && flags == 0);
    if (physical->imported && size != physical->backing->size) {
        return size < physical->backing->size ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_INVALID_VALUE;
    }
    REQUIRE(ptr % FAKE_CUDA_GRANULARITY == 0 && size % FAKE_CUDA_GRANULARITY == 0);
    REQUIRE(size > 0 && size <= physical->backing->size);
    if (size < physical->backing->size && !config.partial_maps) {
        return VIOLATION(BAD_ARGUMENT, CUDA_ERROR_NOT_SUPPORTED,
                         "maps %zu bytes of a handle of %zu", size, physical->backing->size);
    }
    const Range *reservation = ranges_find(&reservations, ptr, 1);
    REQUIRE(reservation && size <= reservation->base + reservation->size - ptr);
    bool already_mapped = ranges_find(&mappings, ptr, size);
    REQUIRE(!already_mapped);
    add_mapping(&(Mapping){.range = {ptr, size},
                           .kind = VIRTUAL_MEMORY,
                           .device = physical->properties.location.id,
                           .backing = physical->backing,
                           .physical = physical,
                           .reservation = reservation});
    physical->mapping_count++;
    return CUDA_SUCCESS;
}

static CUresult check_whole_mappings(CUdeviceptr address, size_t size)
{
    const Range *reservation = ranges_find(&reservations, address, 1);
    REQUIRE(size > 0 && reservation && size <= reservation->base + reservation->size - address);
    for (CUdeviceptr end = address + size; address < end;) {
        const Mapping *mapping = mapping_at(address);
        if (!mapping || mapping->range.base != address || mapping->range.size > end - address) {
            return VIOLATION(BAD_ARGUMENT, CUDA_ERROR_INVALID_VALUE,
                             "there is a hole, or only part of a mapping, at %#llx", address);
        }
        address += mapping->range.size;
    }
    return CUDA_SUCCESS;
}

static void unmap(Mapping *mapping)
{
    Physical *physical = mapping->physical;
    remove_mapping(mapping);
    physical->mapping_count--;
    free_physical_if_unused(physical);
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    ENTER(cuMemUnmap);
    TRY(check_unmap_allowed());
    TRY(check_whole_mappings(ptr, size));
    for (Mapping *mapping; (mapping = ranges_find(&mappings, ptr, size));) {
        check_mapping_idle(mapping, -1);
        unmap(mapping);
    }
    return CUDA_SUCCESS;
}

static CUresult check_grant(const Mapping *mapping, const CUmemAccessDesc *grant)
{
    REQUIRE(grant->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    REQUIRE(grant->flags <= CU_MEM_ACCESS_FLAGS_PROT_READ ||
            grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    TRY(check_device(grant->location.id));
    if (grant->location.id != mapping->device && !config.peer_access) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    bool rdma = mapping->physical->properties.allocFlags.gpuDirectRDMACapable;
    return rdma && config.rdma_lies ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    ENTER(cuMemSetAccess);
    REQUIRE(desc && count > 0);
    TRY(check_whole_mappings(ptr, size));
    for (CUdeviceptr at = ptr; at < ptr + size; at += mapping_at(at)->range.size) {
        for (size_t i = 0; i < count; i++) {
            TRY(check_grant(mapping_at(at), &desc[i]));
        }
    }
    for (CUdeviceptr at = ptr; at < ptr + size; at += mapping_at(at)->range.size) {
        Mapping *mapping = mapping_at(at);
        for (size_t i = 0; i < count; i++) {
            CUdevice device = desc[i].location.id;
            if (desc[i].flags < mapping->rights[device]) {
                check_mapping_idle(mapping, device);
            }
            mapping->rights[device] = desc[i].flags;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr)
{
    ENTER(cuMemGetAccess);
    REQUIRE(flags && location && location->type == CU_MEM_LOCATION_TYPE_DEVICE);
    TRY(check_device(location->id));
    const Mapping *mapping = mapping_at(ptr);
    if (!mapping || !mapping->physical) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *flags = mapping->rights[location->id];
    return CUDA_SUCCESS;
}

void revoke_vmm_access(CUdevice device)
{
    for (size_t i = 0; i < mappings.count; i++) {
        ((Mapping *)mappings.items[i])->rights[device] = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    }
}

void count_vmm(fake_cuda_live *live)
{
    forget_closed_exports();
    live->handles = table_count(&physical_handles);
    live->reservations = reservations.count;
}

/* With the contexts gone, only virtual memory is still mapped. */
void reset_vmm(void)
{
    while (mappings.count) {
        unmap((Mapping *)mappings.items[mappings.count - 1]);
    }
    for (size_t i = reservations.count; i-- > 0;) {
        free_reservation(reservations.items[i]);
    }
    reset_physical_handles();
}
