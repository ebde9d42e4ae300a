/* The address space, each device's capacity, and the allocation calls that are not VMM. */
#include "streams.h"

/* Device addresses are made up. Linux and the sanitizers put no program data in this stretch. */
#define FIRST_ADDRESS 0x200000000200ULL
#define LAST_ADDRESS 0x540000000000ULL
#define LARGEST_PACKED ((size_t)1 << 20)

RangeSet mappings;

static RangeSet claimed;
static uint64_t last_mapping_id;
static size_t bytes_of_kind[MEMORY_KINDS];

bool claim_addresses(Range *range, size_t alignment, size_t skew)
{
    uint64_t gap_start = FIRST_ADDRESS;
    for (size_t i = 0; i <= claimed.count; i++) {
        Range next = i < claimed.count ? *claimed.items[i] : (Range){LAST_ADDRESS, 0};
        uint64_t base = round_up(gap_start - skew, alignment) + skew;
        if (base <= next.base && range->size <= next.base - base) {
            range->base = base;
            ranges_add(&claimed, range);
            return true;
        }
        gap_start = next.base + next.size;
    }
    return false;
}

void release_addresses(const Range *range)
{
    ranges_remove(&claimed, range);
}

Mapping *add_mapping(const Mapping *model)
{
    Mapping *mapping = allocate_zeroed(sizeof *mapping);
    *mapping = *model;
    mapping->id = ++last_mapping_id;
    ranges_add(&mappings, &mapping->range);
    attach_captured_uses(mapping);
    return mapping;
}

void remove_mapping(Mapping *mapping)
{
    detach_captured_uses(mapping);
    ranges_remove(&mappings, &mapping->range);
    free(mapping);
}

static size_t own_bytes(const Device *device)
{
    return device->whole_bytes + round_up(device->packed_bytes, FAKE_CUDA_GRANULARITY);
}

size_t free_device_bytes(CUdevice device)
{
    forget_closed_exports();
    size_t used = own_bytes(&devices[device]) + devices[device].other_processes;
    return config.capacity - smaller(used, config.capacity);
}

/* Which of the device's two totals an allocation counts in, and for how much. */
static size_t *account_for(Device *device, size_t size, size_t *charge)
{
    if (config.exact_footprint) {
        *charge = size;
        return &device->whole_bytes;
    }
    bool packed = size <= LARGEST_PACKED;
    *charge = round_up(size, packed ? 512 : FAKE_CUDA_GRANULARITY);
    return packed ? &device->packed_bytes : &device->whole_bytes;
}

static CUresult take_device_memory(CUdevice ordinal, Range *range)
{
    Device *device = &devices[ordinal];
    if (range->size > smaller(config.capacity, config.max_allocation)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    size_t allowed = free_device_bytes(ordinal);
    allowed += own_bytes(device);
    size_t charge;
    size_t *account = account_for(device, range->size, &charge);
    *account += charge;
    if (own_bytes(device) > allowed || !claim_addresses(range, 512, config.align_256 ? 256 : 0)) {
        *account -= charge;
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return CUDA_SUCCESS;
}

static void free_allocation(Mapping *mapping)
{
    Backing *backing = mapping->backing;
    if (mapping->kind == DEVICE_MEMORY) {
        size_t charge;
        size_t *account = account_for(&devices[mapping->device], backing->size, &charge);
        *account -= charge;
        Range *claim = ranges_find(&claimed, mapping->range.base, 1);
        release_addresses(claim);
        free(claim);
    }
    bytes_of_kind[mapping->kind] -= backing->size;
    remove_mapping(mapping);
    release_backing(backing);
}

static CUresult back_with_device(Mapping *mapping)
{
    Range *claim = allocate_zeroed(sizeof *claim);
    claim->size = mapping->range.size;
    CUresult result = take_device_memory(mapping->device, claim);
    if (result != CUDA_SUCCESS) {
        free(claim);
        return result;
    }
    mapping->range.base = claim->base;
    mapping->backing = new_backing(claim->size, false);
    return CUDA_SUCCESS;
}

static CUresult back_with_host(Mapping *mapping)
{
    if (mapping->range.size > config.host_capacity - bytes_of_kind[mapping->kind]) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    mapping->backing = new_backing(mapping->range.size, true);
    if (!mapping->backing) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    mapping->range.base = (uintptr_t)mapping->backing->bytes;
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *address, size_t size, MemoryKind kind)
{
    Context *context;
    TRY(current_context(&context));
    REQUIRE(address && size > 0);
    Mapping mapping = {
        .range.size = size, .kind = kind, .device = context->device, .context = context->owner};
    TRY(kind == DEVICE_MEMORY ? back_with_device(&mapping) : back_with_host(&mapping));
    bytes_of_kind[kind] += size;
    *address = add_mapping(&mapping)->range.base;
    return CUDA_SUCCESS;
}

static CUresult allocate_pinned(void **pointer, size_t size)
{
    REQUIRE(pointer);
    CUdeviceptr address;
    TRY(allocate(&address, size, PINNED_MEMORY));
    *pointer = (void *)(uintptr_t)address;
    return CUDA_SUCCESS;
}

static CUresult free_at(CUdeviceptr address, bool pinned)
{
    Context *context;
    TRY(current_context(&context));
    Mapping *mapping = mapping_at(address);
    if (!mapping || mapping->range.base != address || mapping->kind == VIRTUAL_MEMORY ||
        (mapping->kind == PINNED_MEMORY) != pinned) {
        return VIOLATION(BAD_ARGUMENT, CUDA_ERROR_INVALID_VALUE,
                         "%#llx is not the start of a live allocation of this kind", address);
    }
    check_mapping_idle(mapping, -1);
    const Context *owner = mapping->context;
    free_allocation(mapping);
    if (config.frees_wait) {
        take_wide_lock();
        wait_for_context(owner);
        drop_wide_lock();
    }
    return CUDA_SUCCESS;
}

void destroy_allocations(const Context *context)
{
    for (size_t i = mappings.count; i-- > 0;) {
        Mapping *mapping = (Mapping *)mappings.items[i];
        if (mapping->context == context) {
            free_allocation(mapping);
        }
    }
}

void count_memory(fake_cuda_live *live)
{
    for (size_t i = 0; i < mappings.count; i++) {
        MemoryKind kind = ((const Mapping *)mappings.items[i])->kind;
        live->allocations += kind == DEVICE_MEMORY;
        live->host_allocations += kind == PINNED_MEMORY;
        live->managed_allocations += kind == MANAGED_MEMORY;
        live->mappings += kind == VIRTUAL_MEMORY;
    }
    for (int i = 0; i < device_count; i++) {
        live->device_bytes += own_bytes(&devices[i]);
    }
}

CUresult cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
    ENTER(cuMemAlloc);
    return allocate(dptr, bytesize, DEVICE_MEMORY);
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
    ENTER(cuMemAllocManaged);
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    return allocate(dptr, bytesize, MANAGED_MEMORY);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    ENTER(cuMemHostAlloc);
    REQUIRE(Flags <=
            (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED));
    return allocate_pinned(pp, bytesize);
}

CUresult cuMemAllocHost_v2(void **pp, size_t bytesize)
{
    ENTER(cuMemAllocHost);
    return allocate_pinned(pp, bytesize);
}

CUresult cuMemFree_v2(CUdeviceptr dptr)
{
    ENTER(cuMemFree);
    return free_at(dptr, false);
}

CUresult cuMemFreeHost(void *p)
{
    ENTER(cuMemFreeHost);
    return free_at((uintptr_t)p, true);
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total)
{
    ENTER(cuMemGetInfo);
    REQUIRE(free && total);
    Context *context;
    TRY(current_context(&context));
    *free = free_device_bytes(context->device);
    *free -= smaller(*free, config.page_cache);
    *total = config.capacity;
    return CUDA_SUCCESS;
}
