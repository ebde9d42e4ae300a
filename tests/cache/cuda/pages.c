/* Expandable segments on drivers that lack something, lie, or fail half way. */
#include "cache/cuda/rig.h"

static void check_fallback(fake_cuda_config config, bool stays_expandable, const char *warning)
{
    warning_log warnings;
    gather_warnings(&warnings);
    start_on(config, 0);
    for (int i = 0; i < 3; i++) {
        buffer taken = take(64 * MIB, new_stream());
        assert_int_equal(info_of(taken.pointer).expandable, stays_expandable);
        assert_ok(vrk_free(taken.pointer));
        assert_all_returns();
    }
    assert_int_equal(warnings.count, 1);
    assert_contains(warnings.text, warning);
    assert_string_equal(vrk_last_error(), "");
}

TEST(refused_large_ranges_give_smaller_ones)
{
    fake_cuda_config config = fake_cuda_defaults();
    config.max_reservation = 8 * GIB;
    check_fallback(config, true, "smaller");
}

TEST(refused_ranges_give_fixed_segments)
{
    fake_cuda_config config = fake_cuda_defaults();
    config.max_reservation = 1;
    check_fallback(config, false, "fixed");
}

TEST(no_virtual_memory_gives_fixed_segments)
{
    fake_cuda_config config = fake_cuda_defaults();
    config.vmm = false;
    check_fallback(config, false, "no virtual memory");
}

TEST(rdma_that_is_only_advertised_gives_ordinary_pages)
{
    fake_cuda_config config = fake_cuda_defaults();
    config.rdma_lies = true;
    check_fallback(config, true, "RDMA");
}

TEST(virtual_memory_that_is_only_advertised_gives_fixed_segments)
{
    warning_log warnings;
    gather_warnings(&warnings);
    start(GIB);
    fake_cuda_fail("cuMemCreate", 1, true, CUDA_ERROR_NOT_SUPPORTED);
    assert_false(info_of(take(64 * MIB, NULL).pointer).expandable);
    assert_int_equal(fake_cuda_count_live().reservations, 0);
    assert_int_equal(warnings.count, 1);
}

TEST(pages_are_rdma_capable_where_that_works)
{
    start(GIB);
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties;
    assert_cu(cuMemRetainAllocationHandle(&handle, allocate(8 * MIB, NULL)));
    assert_cu(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
    assert_true(properties.allocFlags.gpuDirectRDMACapable);
}

TEST(a_hundred_streams_on_each_device_fit_the_address_space)
{
    start(80 * GIB);
    for (int i = 0; i < 200; i++) {
        use_device(i % 2);
        CUstream stream = new_stream();
        assert_true(info_of(take(KIB, stream).pointer).expandable);
        assert_true(info_of(take(64 * MIB, stream).pointer).expandable);
    }
}

/* The request spans a hole, a free block and the end of the range, so it takes two mappings. */
TEST(a_partial_failure_is_rolled_back_exactly)
{
    start(GIB);
    configure("page_size_mb:2");
    take(4 * MIB, NULL);
    void *hole = take(4 * MIB, NULL).pointer;
    void *between = take(4 * MIB, NULL).pointer;
    assert_ok(vrk_free(hole));
    assert_ok(vrk_empty_cache());
    assert_ok(vrk_free(between));
    fake_cuda_live before = fake_cuda_count_live();
    const struct {
        const char *name;
        size_t calls;
    } steps[] = {{"cuMemCreate", 4}, {"cuMemMap", 4}, {"cuMemSetAccess", 2}};
    for (size_t i = 0; i < VRK_COUNT(steps); i++) {
        for (size_t nth = 1; nth <= steps[i].calls; nth++) {
            void *pointer;
            fake_cuda_fail(steps[i].name, nth, false, CUDA_ERROR_UNKNOWN);
            assert_status(vrk_malloc(&pointer, 12 * MIB, NULL), VRK_ERROR_DRIVER);
            assert_contains(vrk_last_error(), steps[i].name);
            fake_cuda_live after = fake_cuda_count_live();
            assert_memory_equal(&after, &before, sizeof before);
            assert_int_equal(vrk_memory_reserved(0), 8 * MIB);
        }
    }
    assert_ptr_equal(take(12 * MIB, NULL).pointer, hole);
}

TEST(a_shareable_block_is_a_whole_driver_allocation)
{
    start(GIB);
    take(KIB, NULL);
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_SHAREABLE;
    for (int i = 0; i < 2; i++) {
        assert_ok(vrk_malloc_ex(&pointer, 160000, NULL, &options));
        CUipcMemHandle handle;
        assert_cu(cuIpcGetMemHandle(&handle, (CUdeviceptr)pointer));
        vrk_pointer_info info = info_of(pointer);
        assert_ptr_equal(info.segment_base, pointer);
        assert_int_equal(info.segment_offset, 0);
        assert_false(info.expandable);
    }
}

TEST(a_capturing_thread_unmaps_nothing_on_another_device)
{
    start_on(machine(GIB), 1);
    churn(32 * MIB, NULL);
    use_device(0);
    CUstream stream = new_stream();
    begin_capture(stream);
    churn(MIB, stream);
    assert_ok(vrk_empty_device_cache(1));
    destroy_graph(end_capture(stream));
    assert_all_returns();
}

/* Nothing can be unmapped then, so whatever a failed growth had mapped has to stay of use. */
TEST(a_growth_that_fails_during_a_capture_blocks_no_later_one)
{
    start(GIB);
    void *hole = take(32 * MIB, NULL).pointer;
    void *between = take(32 * MIB, NULL).pointer;
    assert_ok(vrk_free(hole));
    assert_ok(vrk_empty_cache());
    assert_ok(vrk_free(between));
    assert_ok(vrk_suspend_sync());
    void *pointer;
    fake_cuda_fail("cuMemCreate", 3, false, CUDA_ERROR_UNKNOWN);
    assert_status(vrk_malloc(&pointer, 96 * MIB, NULL), VRK_ERROR_DRIVER);
    assert_ptr_equal(churn(96 * MIB, NULL), hole);
    assert_ok(vrk_resume_sync());
    assert_all_returns();
}

int run_page_tests(void)
{
    const struct CMUnitTest tests[] = {
        EXPANDABLE(refused_large_ranges_give_smaller_ones),
        EXPANDABLE(refused_ranges_give_fixed_segments),
        EXPANDABLE(no_virtual_memory_gives_fixed_segments),
        EXPANDABLE(rdma_that_is_only_advertised_gives_ordinary_pages),
        EXPANDABLE(virtual_memory_that_is_only_advertised_gives_fixed_segments),
        EXPANDABLE(pages_are_rdma_capable_where_that_works),
        EXPANDABLE(a_hundred_streams_on_each_device_fit_the_address_space),
        EXPANDABLE(a_partial_failure_is_rolled_back_exactly),
        BOTH_MODES(a_shareable_block_is_a_whole_driver_allocation),
        EXPANDABLE(a_capturing_thread_unmaps_nothing_on_another_device),
        EXPANDABLE(a_growth_that_fails_during_a_capture_blocks_no_later_one),
    };
    return run_isolated(tests);
}
