/* The entry points for PyTorch, CuPy, cuDSS and cuQuantum, called as those libraries call them. */
#include "support/check.h"

#include <fake_cuda.h>
#include <vramkeep/adapters.h>

static CUstream stream_on(int device)
{
    CUcontext context;
    CUstream stream;
    assert_int_equal(cuInit(0), 0);
    assert_int_equal(cuDevicePrimaryCtxRetain(&context, device), 0);
    assert_int_equal(cuCtxSetCurrent(context), 0);
    assert_int_equal(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), 0);
    return stream;
}

static CUstream start_with_stream(void)
{
    fake_cuda_config machine = fake_cuda_defaults();
    machine.capacity = GIB;
    fake_cuda_reset(&machine);
    return stream_on(0);
}

TEST(the_pluggable_pair_gives_the_peak_and_takes_size_zero)
{
    warning_log warnings;
    gather_warnings(&warnings);
    start_with_stream();
    void *nothing = vrk_torch_malloc(0, 0, NULL);
    void *block = vrk_torch_malloc(100 * MIB, 0, NULL);
    assert_null(nothing);
    vrk_torch_record_stream(nothing, NULL);
    vrk_torch_free(nothing, 0, 0, NULL);
    vrk_torch_free(block, 100 * MIB, 0, NULL);
    assert_int_equal(vrk_max_memory_allocated(0), 100 * MIB);
    assert_int_equal(vrk_memory_allocated(0), 0);
    assert_int_equal(warnings.count, 0);
}

TEST(torchs_hooks_do_their_jobs)
{
    CUstream side = start_with_stream();
    char *block = vrk_torch_malloc(MIB, 0, NULL);
    size_t segment_bytes;
    assert_ptr_equal(vrk_torch_segment_base(block + 512, &segment_bytes), block);
    assert_int_equal(segment_bytes, 2 * MIB);

    fake_cuda_touch(side, (uintptr_t)block, MIB, 1);
    vrk_torch_record_stream(block, side);
    vrk_torch_free(block, MIB, 0, NULL);
    void *next = vrk_torch_malloc(MIB, 0, NULL);
    assert_ptr_not_equal(next, block);
    vrk_torch_free(next, MIB, 0, NULL);
    vrk_torch_empty_cache();
    assert_int_equal(vrk_memory_reserved(0), 0);

    vrk_torch_set_memory_fraction(0.25, 0);
    assert_null(vrk_torch_malloc(300 * MIB, 0, NULL));
    assert_int_equal(info_of(vrk_torch_malloc(MIB, 1, NULL)).device, 1);
}

TEST(a_pools_segment_waits_and_goes_back_to_the_driver)
{
    CUstream side = start_with_stream();
    void *segment = vrk_torch_pool_malloc(20 * MIB, 0, NULL);
    fake_cuda_touch(side, (uintptr_t)segment, MIB, 1);
    vrk_torch_pool_free(segment, 20 * MIB, 0, NULL);
    assert_int_equal(fake_cuda_count_live().device_bytes, 0);
    assert_null(vrk_torch_pool_malloc(2 * GIB, 0, NULL));
}

TEST(cupy_allocates_on_the_stream_in_its_context)
{
    CUstream stream = start_with_stream();
    void *block = vrk_cupy_malloc(stream, MIB, 0);
    assert_ptr_equal(info_of(block).stream, stream);
    cuStreamDestroy(stream);
    vrk_cupy_free(stream, block, 0);
    assert_int_equal(vrk_memory_allocated(0), 0);
    assert_null(vrk_cupy_malloc(NULL, 2 * GIB, 0));
    assert_status(vrk_cupy_last_status(), VRK_ERROR_OUT_OF_MEMORY);
}

TEST(the_handler_frees_in_the_order_of_the_stream_given)
{
    int (*device_alloc)(void *, void **, size_t, CUstream) = vrk_handler_malloc;
    int (*device_free)(void *, void *, size_t, CUstream) = vrk_handler_free;
    CUstream side = start_with_stream();
    void *block;
    void *next;
    assert_int_equal(device_alloc(NULL, &block, MIB, NULL), 0);
    fake_cuda_touch(side, (uintptr_t)block, MIB, 1);
    assert_int_equal(device_free(NULL, block, MIB, side), 0);
    assert_int_equal(device_alloc(NULL, &next, MIB, NULL), 0);
    assert_ptr_not_equal(next, block);
    assert_int_equal(device_alloc(NULL, &next, 2 * GIB, NULL), CUDA_ERROR_OUT_OF_MEMORY);

    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.kind = VRK_MEMORY_MANAGED;
    assert_int_equal(device_alloc(&options, &next, MIB, side), 0);
    assert_int_equal(info_of(next).kind, VRK_MEMORY_MANAGED);
}

TEST(a_pools_segment_is_a_driver_allocation_of_its_own)
{
    start_with_stream();
    for (size_t i = 0; i < 8; i++) {
        configure("expandable_segments:%s", i < 4 ? "False" : "True");
        size_t size = i % 2 ? 2 * MIB : 12 * MIB;
        CUdeviceptr segment = (uintptr_t)vrk_torch_pool_malloc(size, 0, NULL);
        CUdeviceptr base;
        size_t whole;
        CUipcMemHandle handle;
        assert_int_equal(cuMemGetAddressRange(&base, &whole, segment), 0);
        assert_int_equal(base, segment);
        assert_int_equal(whole, size);
        assert_int_equal(cuIpcGetMemHandle(&handle, segment), 0);
    }
}

static void check_peers_reach(void *(*host_malloc)(size_t size))
{
    start_with_stream();
    configure("expandable_segments:True");
    assert_ok(vrk_free(allocate(MIB, NULL))); /* a page from before the host's first call */
    void *blocks[] = {host_malloc(MIB), host_malloc(100 * MIB)};
    assert_int_equal(fake_cuda_count_live().contexts, 1);
    CUcontext owner;
    cuCtxGetCurrent(&owner);
    CUstream visitor = stream_on(1);
    assert_int_equal(cuCtxEnablePeerAccess(owner, 0), 0);
    for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
        assert_true(info_of(blocks[i]).expandable);
        assert_true(fake_cuda_touch(visitor, (uintptr_t)blocks[i], MIB, 1));
    }
}

static void *torch_malloc(size_t size)
{
    return vrk_torch_malloc(size, 0, NULL);
}

static void *cupy_malloc(size_t size)
{
    return vrk_cupy_malloc(NULL, size, 0);
}

static void *handler_malloc(size_t size)
{
    void *block;
    assert_int_equal(vrk_handler_malloc(NULL, &block, size, NULL), 0);
    return block;
}

TEST(peers_reach_torchs_pages)
{
    check_peers_reach(torch_malloc);
}

TEST(peers_reach_cupys_pages)
{
    check_peers_reach(cupy_malloc);
}

TEST(peers_reach_the_handlers_pages)
{
    check_peers_reach(handler_malloc);
}

static bool expands_with_no_paths(int device_count, warning_log *warnings)
{
    fake_cuda_config machine = fake_cuda_defaults();
    machine.device_count = device_count;
    machine.peer_access = false;
    fake_cuda_reset(&machine);
    gather_warnings(warnings);
    configure("expandable_segments:True");
    return info_of(torch_malloc(MIB)).expandable;
}

TEST(a_device_that_another_cannot_reach_takes_fixed_segments)
{
    warning_log warnings;
    assert_false(expands_with_no_paths(2, &warnings));
    assert_contains(warnings.text, "another GPU has no path");
}

TEST(a_device_that_is_alone_keeps_its_pages)
{
    warning_log warnings;
    assert_true(expands_with_no_paths(1, &warnings));
    assert_int_equal(warnings.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pluggable_pair_gives_the_peak_and_takes_size_zero),
        cmocka_unit_test(torchs_hooks_do_their_jobs),
        cmocka_unit_test(a_pools_segment_waits_and_goes_back_to_the_driver),
        cmocka_unit_test(cupy_allocates_on_the_stream_in_its_context),
        cmocka_unit_test(the_handler_frees_in_the_order_of_the_stream_given),
        cmocka_unit_test(a_pools_segment_is_a_driver_allocation_of_its_own),
        cmocka_unit_test(peers_reach_torchs_pages),
        cmocka_unit_test(peers_reach_cupys_pages),
        cmocka_unit_test(peers_reach_the_handlers_pages),
        cmocka_unit_test(a_device_that_another_cannot_reach_takes_fixed_segments),
        cmocka_unit_test(a_device_that_is_alone_keeps_its_pages),
    };
    return run_isolated(tests);
}
