/* Allocation, real bytes, peers and virtual memory. */
#include "support.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static CUmemAllocationProp properties(void)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
}

static CUresult grant(CUdeviceptr address, size_t size, CUdevice device, CUmemAccess_flags flags)
{
    CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                              .flags = flags};
    return cuMemSetAccess(address, size, &access, 1);
}

static CUresult allow(CUdeviceptr address, size_t size)
{
    return grant(address, size, 0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
}

static CUdeviceptr reserve(size_t size)
{
    CUdeviceptr base = 0;
    OK(cuMemAddressReserve(&base, size, PAGE, 0, 0));
    return base;
}

static CUmemGenericAllocationHandle map_new(CUdeviceptr address, size_t size)
{
    CUmemAllocationProp prop = properties();
    CUmemGenericAllocationHandle handle = 0;
    OK(cuMemCreate(&handle, size, &prop, 0));
    OK(cuMemMap(address, size, 0, handle, 0));
    return handle;
}

TEST(capacity_is_taken_in_whole_units)
{
    CUdeviceptr other;
    OK(cuMemAlloc(&other, 1));
    OK(cuMemAlloc(&other, 1));
    OK(cuMemAlloc(&other, MIB + 1));
    assert_int_equal(LIVE(device_bytes), 8 * MIB);
    fake_cuda_set_other_processes(0, 80 * GIB - 10 * MIB);
    GIVES(cuMemAlloc(&other, 2 * MIB + 1), OUT_OF_MEMORY);
    GIVES(cuMemAlloc(&other, SIZE_MAX), OUT_OF_MEMORY);
    OK(cuMemAlloc(&other, 2 * MIB));
    assert_int_equal(other % 512, 0);
    RESTART_WITH(align_256, true);
    assert_int_equal(block % 512, 256);
}

TEST(frees_and_ipc_need_the_base)
{
    CUipcMemHandle ipc;
    CUdeviceptr again;
    OK(cuIpcGetMemHandle(&ipc, block));
    GIVES(cuIpcGetMemHandle(&ipc, block + 512), INVALID_VALUE);
    OK(cuMemGetAddressRange(&again, NULL, block + 512));
    assert_int_equal(again, block);
    REFUSED(cuMemAlloc(&again, 0));
    REFUSED(cuMemFree(block + 512));
    REFUSED(cuMemFreeHost((void *)block));
    OK(cuMemFree(block));
    REFUSED(cuMemFree(block));
    OK(cuMemAlloc(&again, MIB));
    assert_int_equal(again, block);
}

TEST(bytes_move_when_the_work_finishes)
{
    CUdeviceptr large;
    unsigned *pinned;
    unsigned word = 7;
    OK(cuMemAlloc(&large, 70 * GIB));
    OK(cuMemHostAlloc((void **)&pinned, 8, 0));
    assert_int_equal(read_word(large), 0xCDCDCDCD);
    OK(cuMemsetD32Async(large, 0x01020304, 70 * GIB / 4, a));
    OK(cuMemcpyHtoDAsync(large + 60 * GIB, &word, 4, a));
    word = 0;
    OK(cuMemcpyDtoDAsync(block, large + 60 * GIB - MIB, 2 * MIB, a));
    OK(cuMemcpyDtoHAsync(pinned, block + MIB - 4, 8, a));
    assert_int_equal(pinned[0], 0xCDCDCDCD);
    OK(cuStreamSynchronize(a));
    assert_int_equal(pinned[0], 0x01020304);
    assert_int_equal(pinned[1], 7);
    OK(cuMemsetD8(block + 1, 0xFF, 2));
    assert_int_equal(read_word(block), 0x01FFFF04);
    OK(cuMemFreeHost(pinned));
}

TEST(work_stays_inside_one_allocation)
{
    CUdeviceptr next;
    OK(cuMemAlloc(&next, MIB));
    assert_int_equal(next, block + 4 * MIB);
    BREAKS(cuMemsetD8(next - 1, 0, 2), INVALID_VALUE, BAD_ACCESS);
    BREAKS(cuMemsetD8(next, 0, MIB + 1), INVALID_VALUE, BAD_ACCESS);
    REFUSED(cuMemsetD32(next + 1, 0, 1));
}

TEST(the_host_must_wait_for_managed_memory)
{
    CUdeviceptr managed;
    OK(cuMemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemsetD8Async(managed, 9, MIB, a));
    fake_cuda_host_access(managed, 1, 2);
    REPORTED(RACE);
    OK(cuStreamSynchronize(a));
    fake_cuda_host_access(managed, 1, 2);
    assert_int_equal(((const char *)managed)[MIB - 1], 9);
}

TEST(peers_need_rights_of_the_right_kind)
{
    CUdeviceptr base = reserve(PAGE);
    CUcontext peer;
    map_new(base, PAGE);
    OK(cuDevicePrimaryCtxRetain(&peer, 1));
    OK(cuCtxSetCurrent(peer));
    BREAKS(cuMemsetD8(block, 0, 1), INVALID_VALUE, BAD_ACCESS);
    OK(cuCtxEnablePeerAccess(primary, 0));
    GIVES(cuCtxEnablePeerAccess(primary, 0), PEER_ACCESS_ALREADY_ENABLED);
    OK(cuMemsetD8(block, 0, 1));
    OK(grant(base, PAGE, 1, CU_MEM_ACCESS_FLAGS_PROT_READ));
    BREAKS(cuMemsetD8(base, 0, 1), INVALID_VALUE, BAD_ACCESS);
    OK(grant(base, PAGE, 1, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    OK(cuMemsetD8(base, 0, 1));
}

TEST(mapping_rules)
{
    CUmemAllocationProp prop = properties();
    CUdeviceptr base = reserve(5 * PAGE);
    CUmemGenericAllocationHandle handle = map_new(base, 2 * PAGE);
    REFUSED(cuMemCreate(&handle, MIB, &prop, 0));
    REFUSED(cuMemMap(base + PAGE, 2 * PAGE, 0, handle, 0));
    REFUSED(cuMemMap(base + 4 * PAGE, 2 * PAGE, 0, handle, 0));
    REFUSED(cuMemMap(base + 2 * PAGE, PAGE, PAGE, handle, 0));
    BREAKS(cuMemMap(base + 2 * PAGE, PAGE, 0, handle, 0), NOT_SUPPORTED, BAD_ARGUMENT);
    BREAKS(cuMemsetD8(base, 0, 1), INVALID_VALUE, BAD_ACCESS);
    REFUSED(allow(base, 3 * PAGE));
    REFUSED(cuMemUnmap(base, PAGE));
    REFUSED(cuMemUnmap(base, 3 * PAGE));
    REFUSED(cuMemAddressFree(base, 5 * PAGE));
    OK(cuMemRelease(handle));
    BREAKS(cuMemRelease(handle), INVALID_HANDLE, DEAD_HANDLE);
    assert_int_equal(LIVE(handles), 1);
    OK(cuMemUnmap(base, 2 * PAGE));
    assert_int_equal(LIVE(handles), 0);
    REFUSED(cuMemAddressFree(base, PAGE));
    OK(cuMemAddressFree(base, 5 * PAGE));
}

TEST(aliases_share_bytes_and_hazards)
{
    CUdeviceptr base = reserve(2 * PAGE);
    OK(cuMemMap(base + PAGE, PAGE, 0, map_new(base, PAGE), 0));
    OK(allow(base, 2 * PAGE));
    OK(cuMemsetD32(base, 5, 1));
    assert_int_equal(read_word(base + PAGE), 5);
    fake_cuda_touch(a, base, 8, 1);
    fake_cuda_touch(b, base + PAGE, 8, 2);
    REPORTED(RACE);
    fake_cuda_finish_stream(b);
    OK(cuMemUnmap(base + PAGE, PAGE));
    assert_int_equal(grant(base, PAGE, 0, CU_MEM_ACCESS_FLAGS_PROT_NONE), CUDA_SUCCESS);
    REPORTED(FREED_IN_USE);
    assert_int_equal(cuMemUnmap(base, PAGE), CUDA_SUCCESS);
    REPORTED(FREED_IN_USE);
}

TEST(work_spans_thousands_of_handles)
{
    const size_t count = 20000;
    CUdeviceptr base = reserve(count * PAGE);
    for (size_t i = 0; i < count; i++) {
        OK(cuMemRelease(map_new(base + i * PAGE, PAGE)));
    }
    OK(allow(base, count * PAGE));
    OK(cuMemsetD32(base, 3, count * PAGE / 4));
    assert_int_equal(read_word(base + PAGE - 2), 3 << 16);
    size_t size;
    OK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, base + PAGE));
    assert_int_equal(size, count * PAGE);
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    assert_int_equal(LIVE(mappings), count);
    OK(cuMemsetD8(base, 0, 1));

    RESTART_WITH(reset_revokes_access, true);
    base = reserve(PAGE);
    map_new(base, PAGE);
    OK(allow(base, PAGE));
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    BREAKS(cuMemsetD8(base, 0, 1), INVALID_VALUE, BAD_ACCESS);
}

TEST(an_export_holds_its_memory)
{
    CUmemAllocationProp prop = properties();
    CUmemGenericAllocationHandle handle;
    int descriptor;
    prop.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    OK(cuMemCreate(&handle, PAGE, &prop, 0));
    OK(cuMemExportToShareableHandle(&descriptor, handle, prop.requestedHandleTypes, 0));
    OK(cuMemRelease(handle));
    OK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)descriptor,
                                      prop.requestedHandleTypes));
    OK(cuMemRelease(handle));
    assert_int_equal(LIVE(handles), 1);
    close(descriptor);
    assert_int_equal(LIVE(handles), 0);
}

static CUresult import(CUmemGenericAllocationHandle *handle, int descriptor)
{
    return cuMemImportFromShareableHandle(handle, (void *)(intptr_t)descriptor,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

TEST(another_process_shares_the_bytes)
{
    CUmemAllocationProp prop = properties();
    CUmemGenericAllocationHandle handle;
    int descriptor;
    CUdeviceptr base = reserve(2 * PAGE);
    prop.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    OK(cuMemCreate(&handle, 2 * PAGE, &prop, 0));
    OK(cuMemMap(base, 2 * PAGE, 0, handle, 0));
    OK(allow(base, 2 * PAGE));
    OK(cuMemsetD32(base, 7, 1));
    OK(cuCtxSynchronize());
    OK(cuMemExportToShareableHandle(&descriptor, handle, prop.requestedHandleTypes, 0));

    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        start(NULL);
        base = reserve(4 * PAGE);
        GIVES(import(&handle, STDERR_FILENO), INVALID_VALUE);
        GIVES(import(&handle, -1), INVALID_VALUE);
        OK(import(&handle, descriptor));
        close(descriptor);
        GIVES(cuMemMap(base, PAGE, 0, handle, 0), NOT_SUPPORTED);
        GIVES(cuMemMap(base, 4 * PAGE, 0, handle, 0), INVALID_VALUE);
        OK(cuMemMap(base, 2 * PAGE, 0, handle, 0));
        OK(allow(base, 2 * PAGE));
        OK(cuMemsetD32(base + PAGE, read_word(base) + 1, 1));
        OK(cuCtxSynchronize());
        raise(SIGSTOP);
        _exit(1);
    }
    int status;
    close(descriptor);
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_true(WIFSTOPPED(status));
    unsigned answer = read_word(base + PAGE);
    OK(cuMemUnmap(base, 2 * PAGE));
    OK(cuMemRelease(handle));
    size_t held = LIVE(handles);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(answer, 8);
    assert_int_equal(held, 1);
    assert_int_equal(LIVE(handles), 0);
}

TEST(handle_types_can_be_missing_or_barred)
{
    CUmemAllocationProp prop = properties();
    CUmemGenericAllocationHandle handle;
    int advertised;
    prop.requestedHandleTypes =
        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | CU_MEM_HANDLE_TYPE_FABRIC;
    GIVES(cuMemCreate(&handle, PAGE, &prop, 0), NOT_SUPPORTED);
    RESTART_WITH(fabric_handles, FAKE_CUDA_FABRIC_WORKS);
    OK(cuMemCreate(&handle, PAGE, &prop, 0));
    RESTART_WITH(fabric_handles, FAKE_CUDA_FABRIC_NOT_PERMITTED);
    OK(cuDeviceGetAttribute(&advertised, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 0));
    assert_true(advertised);
    GIVES(cuMemCreate(&handle, PAGE, &prop, 0), NOT_PERMITTED);
    RESTART_WITH(descriptor_handles, false);
    prop.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    GIVES(cuMemCreate(&handle, PAGE, &prop, 0), NOT_SUPPORTED);

    size_t granularity;
    RESTART_WITH(recommended_granularity, 4 * PAGE);
    OK(cuMemGetAllocationGranularity(&granularity, &prop, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    assert_int_equal(granularity, 4 * PAGE);
    OK(cuMemGetAllocationGranularity(&granularity, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    assert_int_equal(granularity, PAGE);
}

TEST(virtual_memory_can_be_missing_or_limited)
{
    CUmemAllocationProp prop = properties();
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;
    RESTART_WITH(vmm, false);
    GIVES(cuMemCreate(&handle, PAGE, &prop, 0), NOT_SUPPORTED);
    RESTART_WITH(max_reservation, 8 * GIB);
    GIVES(cuMemAddressReserve(&base, 9 * GIB, PAGE, 0, 0), OUT_OF_MEMORY);
    RESTART_WITH(rdma_lies, true);
    base = reserve(PAGE);
    prop.allocFlags.gpuDirectRDMACapable = 1;
    OK(cuMemCreate(&handle, PAGE, &prop, 0));
    OK(cuMemMap(base, PAGE, 0, handle, 0));
    GIVES(allow(base, PAGE), UNKNOWN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(capacity_is_taken_in_whole_units),
        CASE(frees_and_ipc_need_the_base),
        CASE(bytes_move_when_the_work_finishes),
        CASE(work_stays_inside_one_allocation),
        CASE(the_host_must_wait_for_managed_memory),
        CASE(peers_need_rights_of_the_right_kind),
        CASE(mapping_rules),
        CASE(aliases_share_bytes_and_hazards),
        CASE(work_spans_thousands_of_handles),
        CASE(an_export_holds_its_memory),
        CASE(another_process_shares_the_bytes),
        CASE(handle_types_can_be_missing_or_barred),
        CASE(virtual_memory_can_be_missing_or_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
