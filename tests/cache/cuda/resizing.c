/* Blocks that grow and shrink in place, and graphs on pages. */
#include "cache/cuda/rig.h"

static buffer take_resizable(size_t size, size_t max_size, CUstream stream)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = max_size;
    assert_ok(vrk_malloc_ex(&pointer, size, stream, &options));
    buffer taken = as_buffer(pointer, size);
    touch(taken, stream);
    return taken;
}

static void resize(buffer *block, size_t size, CUstream stream)
{
    assert_ok(vrk_resize(block->pointer, size));
    block->size = size;
    touch(*block, stream);
    assert_int_equal(info_of(block->pointer).requested_bytes, size);
    assert_consistent();
}

TEST(graphs_in_a_pool_share_their_scratch_in_any_order)
{
    start(80 * GIB);
    CUstream stream = new_stream();
    CUgraphExec graphs[32];
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, "graphs"));
    assert_ok(vrk_pool_use(pool));
    for (size_t i = 0; i < VRK_COUNT(graphs); i++) {
        begin_capture(stream);
        churn((i + 1) * 16 * MIB, stream);
        graphs[i] = end_capture(stream);
    }
    assert_int_equal(vrk_max_memory_reserved(0), 512 * MIB);
    assert_ok(vrk_empty_cache());
    for (size_t i = 0; i < VRK_COUNT(graphs); i++) {
        assert_cu(cuGraphLaunch(graphs[i], stream));
        destroy_graph(graphs[i]);
    }
    assert_all_returns();
}

TEST(a_graph_gets_a_fixed_segment_if_the_driver_refuses_it_pages)
{
    start(GIB);
    warning_log warnings;
    gather_warnings(&warnings);
    CUstream stream = new_stream();
    churn(MIB, stream);
    begin_capture(stream);
    fake_cuda_fail("cuMemCreate", 1, true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_false(info_of(take(32 * MIB, stream).pointer).expandable);
    fake_cuda_clear_faults();
    assert_cu(cuGraphLaunch(end_capture(stream), stream));
    assert_true(info_of(take(32 * MIB, stream).pointer).expandable);
    assert_int_equal(warnings.count, 1);
}

TEST(a_block_grows_to_fill_the_device_under_its_graph)
{
    start(GIB);
    CUstream stream = new_stream();
    churn(600 * MIB, new_stream());
    buffer cache = take_resizable(1000, 2 * GIB, stream);
    write_word(cache.pointer, 42);
    begin_capture(stream);
    touch(cache, stream);
    CUgraphExec graph = end_capture(stream);
    for (size_t size = 64 * MIB; size <= GIB; size += 64 * MIB) {
        resize(&cache, size, stream);
        assert_cu(cuGraphLaunch(graph, stream));
    }
    assert_status(vrk_resize(cache.pointer, GIB + 1), VRK_ERROR_OUT_OF_MEMORY);
    assert_status(vrk_resize(cache.pointer, 2 * GIB + 1), VRK_ERROR_INVALID_ARGUMENT);
    assert_int_equal(read_word(cache.pointer), 42);
    vrk_stats stats = stats_of(0);
    assert_int_equal(stats.allocated_bytes.all.current, GIB);
    assert_int_equal(stats.allocation.all.allocated, 2);
    assert_int_equal(stats.allocation.all.peak, 1);
    destroy_graph(graph);
    assert_ok(vrk_free(cache.pointer));
    assert_all_returns();
}

TEST(shrinking_is_ordered_as_a_free_is)
{
    start(GIB);
    CUstream own = new_stream(), other = new_stream();
    buffer cache = take_resizable(512 * MIB, GIB, own);
    fake_cuda_work work = share(cache, own, other);
    resize(&cache, 64 * MIB, own);
    churn(KIB, own);
    fake_cuda_finish_stream(own);
    churn(32 * MIB, own);
    assert_false(fake_cuda_is_finished(work));
    assert_true(vrk_memory_reserved(0) > 512 * MIB);
    fake_cuda_finish_all();
    churn(64 * MIB, own);
    assert_true(vrk_memory_reserved(0) < 256 * MIB);
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 0);
}

TEST(growing_back_waits_for_the_old_tails_work)
{
    start(GIB);
    CUstream own = new_stream(), other = new_stream();
    buffer cache = take_resizable(512 * MIB, GIB, own);
    fake_cuda_work work = share(cache, own, other);
    resize(&cache, 256 * MIB, own);
    resize(&cache, 64 * MIB, own);
    resize(&cache, 600 * MIB, own);
    assert_true(fake_cuda_is_finished(work));
    assert_int_equal(vrk_memory_reserved(0), 600 * MIB);
}

TEST(a_tail_cut_off_in_a_capture_stays_with_the_graph)
{
    start(GIB);
    CUstream stream = new_stream();
    buffer cache = take_resizable(512 * MIB, GIB, stream);
    begin_capture(stream);
    churn(KIB, stream);
    touch(cache, stream);
    assert_ok(vrk_resize(cache.pointer, MIB));
    CUgraphExec graph = end_capture(stream);
    assert_ok(vrk_empty_cache());
    assert_cu(cuGraphLaunch(graph, stream));
    assert_status(vrk_resize(cache.pointer, 8 * MIB), VRK_ERROR_CAPTURE);
    destroy_graph(graph);
    resize(&cache, 8 * MIB, stream);
}

TEST(any_block_resizes_where_there_is_room)
{
    start(GIB);
    churn(100 * MIB, NULL);
    buffer first = take(20 * MIB, NULL), second = take(20 * MIB, NULL);
    assert_status(vrk_resize(first.pointer, 30 * MIB), VRK_ERROR_NOT_SUPPORTED);
    assert_contains(vrk_last_error(), "max_size");
    resize(&second, 70 * MIB, NULL);
    resize(&first, 5 * MIB, NULL);
    assert_ptr_equal(take(15 * MIB, NULL).pointer, (char *)first.pointer + 5 * MIB);
    assert_int_equal(vrk_memory_allocated(0), 90 * MIB);
    assert_status(vrk_resize(second.pointer, 200 * MIB),
                  info_of(second.pointer).expandable ? VRK_OK : VRK_ERROR_NOT_SUPPORTED);
    assert_status(vrk_resize(first.pointer, 0), VRK_ERROR_INVALID_ARGUMENT);
    assert_status(vrk_resize((char *)first.pointer + 1, MIB), VRK_ERROR_INVALID_POINTER);
}

TEST(a_graphs_block_does_not_grow_over_its_scratch)
{
    start(GIB);
    CUstream stream = new_stream();
    begin_capture(stream);
    buffer output = take(2 * MIB, stream);
    churn(8 * MIB, stream);
    end_capture(stream);
    assert_status(vrk_resize(output.pointer, 4 * MIB), VRK_ERROR_NOT_SUPPORTED);
}

TEST(resizable_blocks_that_come_and_go_do_not_pile_up)
{
    start(80 * GIB);
    CUstream stream = new_stream();
    for (int i = 0; i < 100; i++) {
        assert_ok(vrk_free(take_resizable(64 * MIB, GIB, stream).pointer));
        fake_cuda_finish_stream(stream);
    }
    assert_int_equal(vrk_max_memory_reserved(0), 64 * MIB);
    assert_all_returns();
}

TEST(a_device_with_no_pages_says_so)
{
    fake_cuda_config config = machine(GIB);
    config.vmm = false;
    start_on(config, 0);
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = GIB;
    assert_status(vrk_malloc_ex(&pointer, MIB, NULL, &options), VRK_ERROR_NOT_SUPPORTED);
    assert_contains(vrk_last_error(), "virtual memory");
    options.max_size = KIB;
    assert_status(vrk_malloc_ex(&pointer, MIB, NULL, &options), VRK_ERROR_INVALID_ARGUMENT);
}

static CUgraphExec capture_blocks(size_t count, size_t size, CUstream stream)
{
    void *blocks[64];
    begin_capture(stream);
    for (size_t i = 0; i < count; i++) {
        blocks[i] = take(size, stream).pointer;
    }
    for (size_t i = 0; i < count; i++) {
        assert_ok(vrk_free(blocks[i]));
    }
    return end_capture(stream);
}

TEST(graphs_that_come_and_go_do_not_pile_up)
{
    start(80 * GIB);
    CUstream stream = new_stream();
    for (size_t i = 0; i < 50; i++) {
        destroy_graph(capture_blocks(60, 10 * MIB, stream));
    }
    assert_in_range(vrk_memory_reserved(0), 600 * MIB, 1300 * MIB);
    capture_blocks(1, 2 * MIB, stream);
    assert_ok(vrk_empty_cache());
    assert_in_range(vrk_memory_reserved(0), 2 * MIB, 40 * MIB);
}

TEST(a_graph_has_the_memory_of_the_last_on_a_full_device)
{
    start(GIB);
    CUstream stream = new_stream();
    for (size_t size = 600 * MIB; size <= GIB; size += 212 * MIB) {
        destroy_graph(capture_blocks(1, size, stream));
    }
    destroy_graph(capture_blocks(50, 20 * MIB, stream));
    assert_all_returns();
}

TEST(growing_back_needs_no_synchronisation)
{
    start(GIB);
    CUstream own = new_stream(), unseen = new_stream();
    buffer cache = take_resizable(512 * MIB, GIB, own);
    fake_cuda_work work = share(cache, own, new_stream());
    resize(&cache, MIB, own);
    begin_capture(unseen);
    resize(&cache, 512 * MIB, own);
    end_capture(unseen);
    assert_true(fake_cuda_is_finished(work));
}

TEST(an_exportable_block_keeps_its_size)
{
    start(GIB);
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_EXPORTABLE;
    assert_ok(vrk_malloc_ex(&pointer, 8 * MIB, NULL, &options));
    assert_status(vrk_resize(pointer, MIB), VRK_ERROR_NOT_SUPPORTED);
    assert_int_equal(info_of(pointer).requested_bytes, 8 * MIB);
}

TEST(an_import_outlasts_the_exporters_free)
{
    start(GIB);
    void *exported, *imported;
    int descriptor;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_EXPORTABLE;
    assert_ok(vrk_malloc_ex(&exported, 4 * MIB, NULL, &options));
    write_word(exported, 7);
    assert_ok(vrk_export(exported, &descriptor));
    assert_ok(vrk_import(&imported, descriptor, 4 * MIB, 0));
    assert_ok(vrk_free_sync(exported));
    assert_int_equal(read_word(imported), 7);
}

TEST(a_graph_has_the_scratch_of_those_whose_results_live_on)
{
    start(GIB);
    CUstream stream = new_stream();
    for (int i = 0; i < 10; i++) {
        begin_capture(stream);
        take(2 * MIB, stream);
        churn(400 * MIB, stream);
        destroy_graph(end_capture(stream));
    }
}

int run_resizing_tests(void)
{
    const struct CMUnitTest tests[] = {
        EXPANDABLE(graphs_in_a_pool_share_their_scratch_in_any_order),
        EXPANDABLE(a_graph_gets_a_fixed_segment_if_the_driver_refuses_it_pages),
        BOTH_MODES(a_block_grows_to_fill_the_device_under_its_graph),
        CASE_WITH(a_block_grows_to_fill_the_device_under_its_graph, "_compat", "compat:pytorch"),
        BOTH_MODES(shrinking_is_ordered_as_a_free_is),
        FIXED(growing_back_waits_for_the_old_tails_work),
        FIXED(a_tail_cut_off_in_a_capture_stays_with_the_graph),
        BOTH_MODES(any_block_resizes_where_there_is_room),
        BOTH_MODES(a_graphs_block_does_not_grow_over_its_scratch),
        FIXED(resizable_blocks_that_come_and_go_do_not_pile_up),
        FIXED(a_device_with_no_pages_says_so),
        BOTH_MODES(graphs_that_come_and_go_do_not_pile_up),
        BOTH_MODES(a_graph_has_the_memory_of_the_last_on_a_full_device),
        FIXED(growing_back_needs_no_synchronisation),
        CASE_WITH(growing_back_needs_no_synchronisation, "_at_all", "context_sync:False"),
        FIXED(an_exportable_block_keeps_its_size),
        CASE_WITH(an_import_outlasts_the_exporters_free, "_debug", "debug:True"),
        BOTH_MODES(a_graph_has_the_scratch_of_those_whose_results_live_on),
    };
    return run_isolated(tests);
}
