/* Registered streams, and blocks that are ready for any stream. */
#include "cache/cuda/rig.h"

static CUstream registered_stream(void)
{
    CUstream stream = new_stream();
    assert_ok(vrk_register_stream(stream));
    return stream;
}

static size_t context_proofs(void)
{
    return fake_cuda_calls("cuCtxSynchronize") + fake_cuda_calls("cuCtxRecordEvent");
}

TEST(a_warm_pair_on_a_registered_stream_calls_the_driver_not_at_all)
{
    start(GIB);
    CUstream streams[20];
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.device = 0;
    for (size_t i = 0; i < VRK_COUNT(streams); i++) {
        streams[i] = registered_stream();
        assert_ok(vrk_register_stream(streams[i]));
        take(MIB, streams[i]);
    }
    fake_cuda_clear_calls();
    for (size_t i = 0; i < VRK_COUNT(streams); i++) {
        void *pointer;
        churn(KIB, streams[i]);
        assert_ok(vrk_malloc_ex(&pointer, KIB, streams[i], &options));
        assert_ok(vrk_free_on_stream(pointer, streams[i]));
    }
    assert_int_equal(fake_cuda_calls(NULL), 0);
}

TEST(its_handle_may_come_back_after_the_release)
{
    start(GIB);
    CUstream stream = registered_stream();
    churn(32 * MIB, stream);
    void *busy = churn(32 * MIB, stream);
    assert_ok(vrk_release_stream(stream));
    assert_cu(cuStreamDestroy(stream));
    assert_ptr_equal(new_stream(), stream);
    assert_ptr_not_equal(churn(32 * MIB, stream), busy);
}

static void *free_plainly_in_a_capture(void *unused)
{
    use_device(0);
    CUstream stream = registered_stream();
    buffer input = take(32 * MIB, stream);
    churn(KIB, stream);
    assert_ok(vrk_suspend_sync());
    begin_capture(stream);
    touch(input, stream);
    assert_ok(vrk_free(input.pointer));
    void *scratch = churn(KIB, stream);
    CUgraphExec graph = end_capture(stream);
    assert_ok(vrk_resume_sync());
    assert_ptr_not_equal(churn(KIB, stream), scratch);
    assert_ptr_not_equal(churn(32 * MIB, stream), input.pointer);
    assert_ok(vrk_empty_cache());
    assert_cu(cuGraphLaunch(graph, stream));
    destroy_graph(graph);
    return unused;
}

TEST(a_plain_free_finds_its_streams_capture_by_itself)
{
    start(GIB);
    on_another_thread(free_plainly_in_a_capture, NULL);
    assert_all_returns();
}

static void *free_an_output_in_the_next_capture(void *unused)
{
    use_device(0);
    CUstream stream = registered_stream();
    assert_ok(vrk_suspend_sync());
    begin_capture(stream);
    buffer output = take(32 * MIB, stream);
    CUgraphExec first = end_capture(stream);
    begin_capture(stream);
    touch(output, stream);
    assert_ok(vrk_free(output.pointer));
    CUgraphExec second = end_capture(stream);
    assert_ok(vrk_resume_sync());
    destroy_graph(first);
    assert_ok(vrk_empty_cache());
    assert_cu(cuGraphLaunch(second, stream));
    destroy_graph(second);
    return unused;
}

TEST(so_does_the_free_of_an_earlier_graphs_block)
{
    start(GIB);
    on_another_thread(free_an_output_in_the_next_capture, NULL);
    assert_all_returns();
}

TEST(its_memory_never_needs_the_context_proven)
{
    start(GIB);
    CUstream a = registered_stream(), b = registered_stream();
    churn(600 * MIB, a);
    churn(700 * MIB, b);
    buffer shared = take(800 * MIB, a);
    share(shared, a, b);
    assert_ok(vrk_free_deferred(shared.pointer));
    churn(900 * MIB, b);
    assert_ok(vrk_free(take_kind(MIB, a, VRK_MEMORY_PINNED).pointer));
    assert_all_returns();
    assert_int_equal(context_proofs(), 0);
}

TEST(its_idle_segment_passes_on_with_no_call_that_names_it)
{
    start(GIB);
    void *offered = churn(32 * MIB, registered_stream());
    fake_cuda_finish_all();
    assert_ptr_equal(take(32 * MIB, new_stream()).pointer, offered);
    void *busy = churn(32 * MIB, registered_stream());
    assert_ptr_not_equal(take(32 * MIB, new_stream()).pointer, busy);
}

TEST(debug_mode_reports_each_broken_promise)
{
    start(GIB);
    warning_log warnings;
    gather_warnings(&warnings);
    CUstream stream = registered_stream();
    churn(KIB, stream);
    begin_capture(stream);
    churn(KIB, stream);
    assert_status(vrk_register_stream(stream), VRK_ERROR_CAPTURE);
    end_capture(stream);
    assert_int_equal(warnings.count, 1);
    assert_contains(warnings.text, "vrk_suspend_sync");
    assert_cu(cuStreamDestroy(stream));
    churn(KIB, new_stream());
    assert_int_equal(warnings.count, 2);
    assert_contains(warnings.text, "vrk_release_stream");
}

TEST(releasing_the_device_ends_its_registrations)
{
    start(GIB);
    CUstream stream = registered_stream();
    churn(KIB, stream);
    assert_ok(vrk_release_device(0));
    assert_cu(cuStreamDestroy(stream));
    assert_ptr_equal(new_stream(), stream);
    churn(KIB, stream);
    assert_cu(cuStreamDestroy(stream));
    assert_all_returns();
}

static buffer take_for_any_stream(size_t size)
{
    void *pointer;
    assert_ok(vrk_malloc_sync(&pointer, size));
    buffer taken = as_buffer(pointer, size);
    touch(taken, new_stream());
    return taken;
}

TEST(a_line_for_line_port_is_safe_and_cached)
{
    start(GIB);
    void *busy = churn(32 * MIB, NULL);
    buffer first = take_for_any_stream(32 * MIB);
    assert_ptr_not_equal(first.pointer, busy);
    assert_ok(vrk_free_sync(first.pointer));
    int64_t growths = stats_of(0).num_device_alloc;
    for (int i = 0; i < 10; i++) {
        assert_ok(vrk_free_sync(take_for_any_stream(32 * MIB).pointer));
    }
    assert_int_equal(stats_of(0).num_device_alloc, growths);
    assert_all_returns();
}

TEST(any_other_free_of_such_a_block_is_safe_too)
{
    start(GIB);
    for (int i = 0; i < 40; i++) {
        assert_ok((i % 2 ? vrk_free : vrk_free_deferred)(take_for_any_stream(32 * MIB).pointer));
        if (i % 3 == 0) {
            fake_cuda_finish_all();
        }
    }
    assert_in_range(vrk_max_memory_reserved(0), 1, 6 * (32 * MIB));
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 0);
    take_for_any_stream(1000 * MIB);
}

int run_registered_tests(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(a_warm_pair_on_a_registered_stream_calls_the_driver_not_at_all),
        BOTH_MODES(its_handle_may_come_back_after_the_release),
        BOTH_MODES(a_plain_free_finds_its_streams_capture_by_itself),
        FIXED(so_does_the_free_of_an_earlier_graphs_block),
        BOTH_MODES(its_memory_never_needs_the_context_proven),
        FIXED(its_idle_segment_passes_on_with_no_call_that_names_it),
        CASE_WITH(debug_mode_reports_each_broken_promise, "", "debug:True"),
        FIXED(releasing_the_device_ends_its_registrations),
        BOTH_MODES(a_line_for_line_port_is_safe_and_cached),
        BOTH_MODES(any_other_free_of_such_a_block_is_safe_too),
    };
    return run_isolated(tests);
}
