/* Pinned and managed memory, the other ways to free, and no caching. */
#include "cache/cuda/rig.h"

static vrk_stats stats_of_kind(vrk_memory_kind kind)
{
    vrk_stats stats = {.struct_size = sizeof stats};
    assert_ok(vrk_get_kind_stats(0, kind, &stats));
    return stats;
}

static void check_host_visible(vrk_memory_kind kind, const char *limit_key)
{
    start(GIB);
    configure("%s:64", limit_key);
    CUstream stream = new_stream();
    buffer first = take_kind(32 * MIB, stream, kind);
    *(char *)first.pointer = 1;
    assert_ok(vrk_free(first.pointer));
    buffer second = take_kind(32 * MIB, stream, kind);
    assert_ptr_not_equal(second.pointer, first.pointer);
    assert_false(fake_cuda_stream_is_idle(stream));

    /* At the limit it has to wait. */
    assert_ptr_equal(take_kind(32 * MIB, stream, kind).pointer, first.pointer);
    assert_int_equal(stats_of_kind(kind).reserved_bytes.all.peak, 64 * MIB);
    assert_int_equal(vrk_max_memory_reserved(0), 0);

    void *refused;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.kind = kind;
    assert_status(vrk_malloc_ex(&refused, 32 * MIB, stream, &options), VRK_ERROR_OUT_OF_MEMORY);
    assert_contains(vrk_last_error(), limit_key);
    assert_ok(vrk_free(first.pointer));
    assert_ok(vrk_free(second.pointer));
    assert_all_returns();
}

TEST(pinned_memory_is_reused_only_after_its_work)
{
    check_host_visible(VRK_MEMORY_PINNED, "pinned_memory_limit_mb");
}

TEST(managed_memory_is_reused_only_after_its_work)
{
    check_host_visible(VRK_MEMORY_MANAGED, "managed_memory_limit_mb");
}

TEST(a_staging_loop_needs_few_pinned_blocks)
{
    start(GIB);
    CUstream stream = new_stream();
    for (int i = 0; i < 100; i++) {
        assert_ok(vrk_free(take_kind(16 * MIB, stream, VRK_MEMORY_PINNED).pointer));
        fake_cuda_finish_stream(stream);
    }
    assert_in_range(stats_of_kind(VRK_MEMORY_PINNED).reserved_bytes.all.peak, 1, 32 * MIB);
}

TEST(pinned_memory_of_a_capture_is_not_reused_within_it)
{
    start(GIB);
    CUstream stream = new_stream();
    begin_capture(stream);
    void *first = take_kind(MIB, stream, VRK_MEMORY_PINNED).pointer;
    assert_ok(vrk_free(first));
    void *second = take_kind(MIB, stream, VRK_MEMORY_PINNED).pointer;
    assert_ptr_not_equal(second, first);
    assert_ok(vrk_free(second));
    destroy_graph(end_capture(stream));
    assert_all_returns();
}

TEST(a_synchronous_free_covers_undeclared_streams)
{
    start(GIB);
    buffer shared = take(32 * MIB, NULL);
    touch(shared, new_stream());
    assert_ok(vrk_free_sync(shared.pointer));
    assert_ptr_equal(take(32 * MIB, NULL).pointer, shared.pointer);
}

static void CUDA_CB free_from_callback(void *pointer)
{
    assert_ok(vrk_free_deferred(pointer));
}

TEST(a_host_function_can_free_while_an_allocation_waits)
{
    start(GIB);
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer shared = take(32 * MIB, own);
    share(shared, own, other);
    assert_cu(cuLaunchHostFunc(own, free_from_callback, shared.pointer));
    fake_cuda_finish_stream(own);
    assert_int_equal(vrk_memory_allocated(0), 0);
    assert_ptr_not_equal(churn(32 * MIB, own), shared.pointer);

    assert_cu(cuLaunchHostFunc(own, free_from_callback, take(600 * MIB, own).pointer));
    churn(600 * MIB, own);
    assert_all_returns();
}

TEST(without_caching_each_block_is_a_driver_allocation)
{
    start(GIB);
    configure("caching:False");
    CUstream stream = new_stream();
    buffer exact = take(1000, stream);
    CUdeviceptr base;
    size_t size;
    assert_cu(cuMemGetAddressRange(&base, &size, (CUdeviceptr)exact.pointer));
    assert_int_equal(size, 1000);
    touch(exact, new_stream());
    assert_ok(vrk_free(exact.pointer));
    assert_int_equal(fake_cuda_count_live().allocations, 0);

    begin_capture(stream);
    churn(MIB, stream);
    CUgraphExec graph = end_capture(stream);
    churn(MIB, stream);
    assert_cu(cuGraphLaunch(graph, stream));
    destroy_graph(graph);
    assert_all_returns();
}

TEST(without_caching_or_context_sync_blocks_still_go_back)
{
    start(GIB);
    configure("caching:False,context_sync:False");
    for (int i = 0; i < 50; i++) {
        churn(4 * MIB, NULL);
        fake_cuda_finish_all();
    }
    assert_in_range(vrk_max_memory_reserved(0), 1, 12 * MIB);
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 0);
}

int run_kind_tests(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(pinned_memory_is_reused_only_after_its_work),
        BOTH_MODES(managed_memory_is_reused_only_after_its_work),
        FIXED(a_staging_loop_needs_few_pinned_blocks),
        FIXED(pinned_memory_of_a_capture_is_not_reused_within_it),
        BOTH_MODES(a_synchronous_free_covers_undeclared_streams),
        BOTH_MODES(a_host_function_can_free_while_an_allocation_waits),
        BOTH_MODES(without_caching_each_block_is_a_driver_allocation),
        FIXED(without_caching_or_context_sync_blocks_still_go_back),
    };
    return run_isolated(tests);
}
