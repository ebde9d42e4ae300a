/* Allocating and freeing during capture, and the memory of graphs afterwards. */
#include "api/process.h"
#include "cache/cuda/rig.h"
#include "cache/types.h"

/* Uses all that the cache will give, so that a launch finds out if any of it was the graph's. */
static void trample_and_launch(CUgraphExec graph, CUstream stream)
{
    fake_cuda_finish_all();
    churn(32 * MIB, stream);
    assert_ok(vrk_empty_cache());
    churn(32 * MIB, stream);
    assert_cu(cuGraphLaunch(graph, stream));
}

TEST(a_graph_keeps_its_memory_for_life_in_every_capture_mode)
{
    start(GIB);
    CUstream stream = new_stream();
    for (int mode = 0; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++) {
        churn(32 * MIB, stream);
        assert_cu(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
        void *scratch = churn(32 * MIB, stream);
        assert_ptr_equal(churn(32 * MIB, stream), scratch);
        CUgraphExec graph = end_capture(stream);
        trample_and_launch(graph, stream);
        destroy_graph(graph);
        assert_all_returns();
        assert_int_equal(fake_cuda_count_live().streams, 1);
    }
}

TEST(an_earlier_block_freed_in_a_capture_stays_with_the_graph)
{
    start(GIB);
    CUstream stream = new_stream();
    buffer input = take(32 * MIB, stream);
    begin_capture(stream);
    churn(KIB, stream);
    touch(input, stream);
    assert_ok(vrk_free(input.pointer));
    CUgraphExec graph = end_capture(stream);
    trample_and_launch(graph, stream);
    destroy_graph(graph);
    assert_all_returns();
}

/* The driver gives both captures the same id. */
TEST(a_second_capture_into_one_graph_is_a_new_capture)
{
    start(GIB);
    CUstream stream = new_stream();
    CUgraph graph;
    assert_cu(cuGraphCreate(&graph, 0));
    for (int round = 0; round < 2; round++) {
        buffer input = take(32 * MIB, stream);
        assert_cu(cuStreamBeginCaptureToGraph(stream, graph, NULL, NULL, 0,
                                              CU_STREAM_CAPTURE_MODE_GLOBAL));
        churn(KIB, stream);
        touch(input, stream);
        assert_ok(vrk_free(input.pointer));
        assert_ok(vrk_empty_cache());
        assert_cu(cuStreamEndCapture(stream, &graph));
        assert_ok(vrk_empty_cache());
    }
    CUgraphExec executable;
    assert_cu(cuGraphInstantiate(&executable, graph, 0));
    assert_cu(cuGraphDestroy(graph));
    trample_and_launch(executable, stream);
    destroy_graph(executable);
    assert_all_returns();
}

TEST(a_free_notices_that_a_recorded_stream_is_capturing)
{
    start(GIB);
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer input = take(32 * MIB, own);
    share(input, own, other);
    begin_capture(other);
    touch(input, other);
    assert_ok(vrk_free(input.pointer));
    CUgraphExec graph = end_capture(other);
    trample_and_launch(graph, own);
    destroy_graph(graph);
    assert_all_returns();
}

TEST(branches_of_one_capture_do_not_share_a_block)
{
    start(GIB);
    CUstream trunk = new_stream();
    CUstream branch = new_stream();
    begin_capture(trunk);
    buffer shared = take(32 * MIB, trunk);
    share(shared, trunk, branch);
    assert_ok(vrk_free(shared.pointer));
    churn(32 * MIB, trunk);
    churn(32 * MIB, branch);
    order_after(trunk, branch);
    CUgraphExec graph = end_capture(trunk);
    trample_and_launch(graph, trunk);
    destroy_graph(graph);
    assert_all_returns();
}

TEST(a_graphs_output_outlives_the_graph)
{
    start(GIB);
    CUstream stream = new_stream();
    CUstream reader = new_stream();
    begin_capture(stream);
    buffer unordered = take(32 * MIB, stream);
    buffer ordered = take(32 * MIB, stream);
    CUgraphExec graph = end_capture(stream);
    assert_cu(cuGraphLaunch(graph, stream));
    destroy_graph(graph);
    touch(unordered, new_stream());
    touch(ordered, reader);
    assert_ok(vrk_free(unordered.pointer));
    assert_ok(vrk_free_on_stream(ordered.pointer, reader));
    take(32 * MIB, stream);
    fake_cuda_finish_stream(reader);
    assert_ptr_equal(take(32 * MIB, stream).pointer, ordered.pointer);
    assert_ptr_not_equal(take(32 * MIB, stream).pointer, unordered.pointer);
}

TEST(running_out_during_a_capture_is_clean)
{
    start(GIB);
    warning_log warnings; /* the split size does nothing for expandable segments */
    gather_warnings(&warnings);
    configure("max_split_size_mb:64");
    CUstream stream = new_stream();
    begin_capture(stream);
    take(256 * MIB, stream);
    churn(256 * MIB, stream);
    run_out(900 * MIB, stream);
    const char *barred[] = {"cuMemFree", "cuCtxSynchronize", "cuStreamSynchronize",
                            "cuEventSynchronize", "cuEventQuery"};
    for (size_t i = 0; i < VRK_COUNT(barred); i++) {
        assert_int_equal(fake_cuda_calls(barred[i]), 0);
    }
    assert_cu(cuGraphLaunch(end_capture(stream), stream));
}

TEST(a_failed_capture_leaks_nothing)
{
    start(GIB);
    CUstream stream = new_stream();
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, "doomed"));
    assert_ok(vrk_pool_use(pool));
    begin_capture(stream);
    buffer orphan = take(100 * MIB, stream);
    fake_cuda_invalidate_capture(stream);
    void *refused;
    assert_status(vrk_malloc(&refused, MIB, stream), VRK_ERROR_CAPTURE);
    CUgraph none;
    assert_int_equal(cuStreamEndCapture(stream, &none), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    fake_cuda_run_destructors();
    assert_ok(vrk_free(orphan.pointer));
    assert_ok(vrk_pool_release(pool));
    assert_all_returns();
    assert_int_equal(info_of(allocate(MIB, stream)).pool, VRK_POOL_DEFAULT);
}

TEST(graphs_share_a_named_pool)
{
    start(GIB);
    CUstream stream = new_stream();
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, "shared"));
    assert_ok(vrk_pool_use(pool));
    CUgraphExec graphs[2];
    for (int i = 0; i < 2; i++) {
        begin_capture(stream);
        churn(32 * MIB, stream);
        graphs[i] = end_capture(stream);
    }
    assert_int_equal(vrk_memory_reserved(0), 32 * MIB);
    assert_ok(vrk_pool_release(pool));
    destroy_graph(graphs[1]);
    trample_and_launch(graphs[0], stream);
    destroy_graph(graphs[0]);
    assert_all_returns();
}

TEST(recapturing_grows_neither_memory_nor_records)
{
    start(80 * GIB);
    CUstream stream = new_stream();
    CUgraphExec running = NULL;
    for (int i = 0; i < 1000; i++) {
        begin_capture(stream);
        churn(64 * MIB, stream);
        if (i % 2) {
            CUgraph graph;
            CUgraphExecUpdateResultInfo result;
            assert_cu(cuStreamEndCapture(stream, &graph));
            assert_cu(cuGraphExecUpdate(running, graph, &result));
            assert_cu(cuGraphDestroy(graph));
        } else {
            CUgraphExec old = running;
            running = end_capture(stream);
            assert_cu(old ? cuGraphExecDestroy(old) : CUDA_SUCCESS);
        }
        assert_cu(cuGraphLaunch(running, stream));
        if (i % 3 == 0) {
            fake_cuda_finish_stream(stream);
            fake_cuda_run_destructors();
        }
    }
    assert_in_range(vrk_max_memory_reserved(0), 64 * MIB, 4 * (64 * MIB));
    assert_in_range(count_records(), 1, 200);
}

static void *press_hard(void *unused)
{
    use_device(0);
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer shared = take(400 * MIB, own);
    share(shared, own, other);
    assert_ok(vrk_free(shared.pointer));
    churn(400 * MIB, other);
    assert_status(vrk_free_sync(take(MIB, own).pointer), VRK_ERROR_CAPTURE);
    run_out(1020 * MIB, own);
    assert_ok(vrk_empty_cache());
    return unused;
}

TEST(a_seen_capture_survives_another_threads_pressure)
{
    fake_cuda_config config = machine(GIB);
    config.finish_after_queries = 3;
    start_on(config, 0);
    CUstream stream = new_stream();
    begin_capture(stream);
    churn(32 * MIB, stream);
    on_another_thread(press_hard, NULL);
    take(64 * MIB, stream);
    assert_cu(cuGraphLaunch(end_capture(stream), stream));
}

TEST(an_unseen_capture_survives_it_between_suspend_and_resume)
{
    fake_cuda_config config = machine(GIB);
    config.finish_after_queries = 3;
    start_on(config, 0);
    CUstream stream = new_stream();
    assert_ok(vrk_suspend_sync());
    begin_capture(stream);
    on_another_thread(press_hard, NULL);
    end_capture(stream);
    assert_ok(vrk_resume_sync());
    assert_status(vrk_resume_sync(), VRK_ERROR_INVALID_ARGUMENT);
    take(900 * MIB, stream);
}

TEST(the_unseen_capture_of_a_blocking_stream_survives_an_empty_cache)
{
    start(GIB);
    CUstream blocking;
    assert_cu(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    churn(32 * MIB, NULL);
    begin_capture(blocking);
    assert_ok(vrk_empty_cache());
    end_capture(blocking);
    assert_all_returns();
}

static void *free_elsewhere(void *pointer)
{
    fake_cuda_clear_calls();
    assert_ok(vrk_free(pointer));
    assert_int_equal(fake_cuda_calls("cuEventRecord") + fake_cuda_calls("cuStreamWaitEvent"), 0);
    return NULL;
}

/* Its thread could end the capture between our fork and our join, and that would spoil it. */
TEST(a_free_keeps_out_of_another_threads_capture)
{
    start(GIB);
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer shared = take(32 * MIB, own);
    share(shared, own, other);
    begin_capture(other);
    on_another_thread(free_elsewhere, shared.pointer);
    destroy_graph(end_capture(other));
    assert_all_returns();
}

TEST(a_deferred_free_in_a_capture_stays_with_the_graph)
{
    start(GIB);
    CUstream stream = new_stream();
    buffer input = take(32 * MIB, stream);
    begin_capture(stream);
    churn(KIB, stream);
    touch(input, stream);
    assert_ok(vrk_free_deferred(input.pointer));
    CUgraphExec graph = end_capture(stream);
    trample_and_launch(graph, stream);
    destroy_graph(graph);
}

TEST(a_deferred_free_heeds_a_recorded_streams_capture)
{
    start(GIB);
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer input = take(32 * MIB, own);
    share(input, own, other);
    begin_capture(other);
    churn(KIB, other);
    touch(input, other);
    assert_ok(vrk_free_deferred(input.pointer));
    CUgraphExec graph = end_capture(other);
    trample_and_launch(graph, own);
    destroy_graph(graph);
}

static buffer marked(size_t size, CUstream own, CUstream other)
{
    buffer block = take(size, own);
    order_after(other, own);
    touch(block, other);
    assert_ok(vrk_mark_last_use(block.pointer, other));
    return block;
}

TEST(a_borrowed_block_is_not_idle)
{
    start(GIB);
    CUstream own = new_stream(), other = new_stream(), third = new_stream();
    buffer token = take(KIB, third);
    buffer small = marked(16 * MIB, own, other);
    buffer large = marked(32 * MIB, own, other);
    assert_ok(vrk_free(small.pointer));
    assert_ok(vrk_free(large.pointer));
    assert_ok(vrk_mark_last_use(token.pointer, own));
    fake_cuda_finish_stream(own);
    assert_ptr_equal(take(32 * MIB, own).pointer, large.pointer);
    take(16 * MIB, third);
}

TEST(borrowing_covers_no_later_mark)
{
    start(GIB);
    CUstream own = new_stream(), other = new_stream();
    buffer first = marked(32 * MIB, own, other);
    buffer second = marked(32 * MIB, own, other);
    assert_ok(vrk_free(first.pointer));
    assert_ok(vrk_free(second.pointer));
    take(32 * MIB, own);
    take(32 * MIB, own);
}

TEST(borrowing_covers_no_other_streams_block)
{
    start(GIB);
    CUstream own = new_stream(), other = new_stream(), third = new_stream();
    buffer theirs = marked(32 * MIB, third, other);
    buffer ours = marked(32 * MIB, own, other);
    assert_ok(vrk_free(theirs.pointer));
    assert_ok(vrk_free(ours.pointer));
    take(32 * MIB, own);
    take(32 * MIB, third);
}

TEST(pinned_memory_is_never_borrowed)
{
    start(GIB);
    CUstream own = new_stream(), other = new_stream();
    buffer block = take_kind(32 * MIB, own, VRK_MEMORY_PINNED);
    order_after(other, own);
    touch(block, other);
    assert_ok(vrk_mark_last_use(block.pointer, other));
    assert_ok(vrk_free_on_stream(block.pointer, own));
    fake_cuda_finish_stream(own);
    take_kind(32 * MIB, own, VRK_MEMORY_PINNED);
}

TEST(no_segment_passes_between_contexts)
{
    start(GIB);
    CUstream stream = new_stream();
    void *primary = churn(32 * MIB, stream);
    assert_ok(vrk_release_stream(stream));
    fake_cuda_finish_all();
    CUcontext made;
    assert_cu(cuCtxCreate(&made, NULL, 0, 0));
    assert_ptr_not_equal(churn(32 * MIB, NULL), primary);
}

static vrk_driver_ops sound;
static void *victim;
static vrk_status second_free;

static vrk_status sync_then_churn(vrk_driver *driver, vrk_context *context)
{
    driver->ops.synchronize = sound.synchronize;
    vrk_status status = sound.synchronize(driver, context);
    churn(32 * MIB, NULL);
    return status;
}

TEST(a_sync_proves_no_later_free)
{
    start(GIB);
    churn(32 * MIB, NULL);
    vrk_driver_ops *ops = &vrk_process_allocator()->driver->ops;
    sound = *ops;
    ops->synchronize = sync_then_churn;
    assert_ok(vrk_empty_cache());
}

static vrk_status free_then_record(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                   vrk_stream_key identity, vrk_driver_event **event)
{
    driver->ops.record = sound.record;
    second_free = vrk_free(victim);
    return sound.record(driver, context, stream, identity, event);
}

TEST(a_free_under_way_refuses_a_second)
{
    start(GIB);
    buffer block = take(32 * MIB, NULL);
    share(block, NULL, new_stream());
    victim = block.pointer;
    vrk_driver_ops *ops = &vrk_process_allocator()->driver->ops;
    sound = *ops;
    ops->record = free_then_record;
    assert_ok(vrk_free(victim));
    assert_int_equal(second_free, VRK_ERROR_INVALID_POINTER);
}

int run_graph_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_deferred_free_in_a_capture_stays_with_the_graph),
        FIXED(a_deferred_free_heeds_a_recorded_streams_capture),
        FIXED(a_borrowed_block_is_not_idle),
        FIXED(borrowing_covers_no_later_mark),
        FIXED(borrowing_covers_no_other_streams_block),
        FIXED(pinned_memory_is_never_borrowed),
        FIXED(no_segment_passes_between_contexts),
        FIXED(a_sync_proves_no_later_free),
        FIXED(a_free_under_way_refuses_a_second),
        BOTH_MODES(a_graph_keeps_its_memory_for_life_in_every_capture_mode),
        BOTH_MODES(an_earlier_block_freed_in_a_capture_stays_with_the_graph),
        BOTH_MODES(a_second_capture_into_one_graph_is_a_new_capture),
        BOTH_MODES(a_free_notices_that_a_recorded_stream_is_capturing),
        FIXED(branches_of_one_capture_do_not_share_a_block),
        FIXED(a_graphs_output_outlives_the_graph),
        BOTH_MODES(running_out_during_a_capture_is_clean),
        BOTH_MODES(a_failed_capture_leaks_nothing),
        BOTH_MODES(graphs_share_a_named_pool),
        BOTH_MODES(recapturing_grows_neither_memory_nor_records),
        BOTH_MODES(a_seen_capture_survives_another_threads_pressure),
        BOTH_MODES(an_unseen_capture_survives_it_between_suspend_and_resume),
        BOTH_MODES(the_unseen_capture_of_a_blocking_stream_survives_an_empty_cache),
        FIXED(a_free_keeps_out_of_another_threads_capture),
    };
    return run_isolated(tests);
}
