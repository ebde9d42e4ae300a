/* The entry points for PyTorch, CuPy, cuDSS and cuQuantum, called as those libraries call them. */
#include "support/check.h"

#include <fake_cuda.h>
#include <vramkeep/adapters.h>

static CUstream start_with_stream(void)
{
    fake_cuda_config machine = fake_cuda_defaults();
    machine.capacity = GIB;
    fake_cuda_reset(&machine);
    CUcontext context;
    CUstream stream;
    assert_int_equal(cuInit(0), 0);
    assert_int_equal(cuDevicePrimaryCtxRetain(&context, 0), 0);
    assert_int_equal(cuCtxSetCurrent(context), 0);
    assert_int_equal(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), 0);
    return stream;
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pluggable_pair_gives_the_peak_and_takes_size_zero),
        cmocka_unit_test(torchs_hooks_do_their_jobs),
        cmocka_unit_test(a_pools_segment_waits_and_goes_back_to_the_driver),
        cmocka_unit_test(cupy_allocates_on_the_stream_in_its_context),
        cmocka_unit_test(the_handler_frees_in_the_order_of_the_stream_given),
    };
    return run_isolated(tests);
}
