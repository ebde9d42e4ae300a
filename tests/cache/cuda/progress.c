/* Memory comes back with no shortage to force it, and a request fails only if it must. */
#include "cache/cuda/rig.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>
#include <vramkeep/watch.h>

static size_t peak_reserved(vrk_memory_kind kind)
{
    vrk_stats stats = {.struct_size = sizeof stats};
    assert_ok(vrk_get_kind_stats(0, kind, &stats));
    return (size_t)stats.reserved_bytes.all.peak;
}

static void *churn_a_little(void *stream)
{
    use_device(0);
    churn(2 * MIB, stream);
    return NULL;
}

static void *churn_if_it_can(void *stream)
{
    void *pointer;
    use_device(0);
    if (vrk_malloc(&pointer, 2 * MIB, stream) == VRK_OK) {
        assert_ok(vrk_free(pointer));
    }
    return NULL;
}

/* A neighbour's turn comes in each synchronisation. It may have to wait for the one that is short.
 */
static pthread_t neighbours[8];
static size_t neighbour_count;

static void interfere(const char *function, void *stream)
{
    if (!strcmp(function, "cuCtxSynchronize") && neighbour_count < VRK_COUNT(neighbours)) {
        assert_int_equal(
            pthread_create(&neighbours[neighbour_count++], NULL, churn_if_it_can, stream), 0);
        usleep(20000);
    }
}

TEST(a_busy_neighbour_does_not_keep_its_whole_hole)
{
    start(GIB);
    configure("page_size_mb:2");
    CUstream a = new_stream(), b = new_stream();
    churn(800 * MIB, b);
    fake_cuda_finish_all();
    fake_cuda_set_blocking_hook(interfere, b);
    take(400 * MIB, a);
    assert_true(neighbour_count > 1);
    for (size_t i = 0; i < neighbour_count; i++) {
        assert_int_equal(pthread_join(neighbours[i], NULL), 0);
    }
}

static CUgraphExec graph_with_scratch(size_t size, CUstream stream)
{
    begin_capture(stream);
    churn(size, stream);
    return end_capture(stream);
}

TEST(a_graph_destroyed_in_flight_is_waited_for)
{
    fake_cuda_config config = machine(GIB);
    config.background_destructors = true;
    start_on(config, 0);
    CUstream stream = new_stream();
    CUgraphExec graph = graph_with_scratch(700 * MIB, stream);
    assert_cu(cuGraphLaunch(graph, stream));
    assert_cu(cuGraphExecDestroy(graph));
    assert_ok(vrk_empty_cache());
    assert_true(fake_cuda_stream_is_idle(stream));
    fake_cuda_run_destructors();
    assert_all_returns();

    graph = graph_with_scratch(700 * MIB, stream);
    assert_cu(cuGraphLaunch(graph, stream));
    assert_cu(cuGraphExecDestroy(graph));
    take(700 * MIB, NULL);
}

TEST(deferred_frees_of_a_recorded_block_come_back)
{
    start(GIB);
    CUstream a = new_stream(), b = new_stream();
    for (int i = 0; i < 100; i++) {
        buffer staging = take_kind(16 * MIB, a, VRK_MEMORY_PINNED);
        share(staging, a, b);
        fake_cuda_finish_all();
        assert_ok(vrk_free_deferred(staging.pointer));
    }
    assert_in_range(peak_reserved(VRK_MEMORY_PINNED), 1, 3 * (16 * MIB));
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize") + fake_cuda_calls("cuCtxRecordEvent"), 0);
}

TEST(and_go_to_the_driver_when_caching_is_off)
{
    start(80 * GIB);
    CUstream stream = new_stream();
    for (int i = 0; i < 100; i++) {
        void *pointer = take(16 * MIB, stream).pointer;
        fake_cuda_finish_all();
        assert_ok(vrk_free_deferred(pointer));
    }
    assert_in_range(vrk_max_memory_reserved(0), 1, 2 * (16 * MIB));
}

TEST(a_block_that_waits_for_a_peer_comes_back_after_its_reset)
{
    start_on(machine(GIB), 1);
    CUstream remote = new_stream();
    use_device(0);
    assert_ok(vrk_enable_peer_access(0, 1));
    buffer x = take(700 * MIB, NULL);
    share(x, NULL, remote);
    assert_ok(vrk_free_deferred(x.pointer));
    fake_cuda_finish_all();
    assert_cu(cuDevicePrimaryCtxReset(1));
    take(700 * MIB, NULL);
}

static void check_streams_that_never_answer(int driver_version)
{
    fake_cuda_config config = machine(80 * GIB);
    config.driver_version = driver_version;
    start_on(config, 0);
    for (int i = 0; i < 100; i++) {
        CUstream passing = new_stream();
        buffer shared = take(16 * MIB, NULL);
        share(shared, NULL, passing);
        fake_cuda_finish_all();
        assert_ok(vrk_free_deferred(shared.pointer));
        assert_cu(cuStreamDestroy(passing));
    }
    assert_in_range(vrk_max_memory_reserved(0), 1, 8 * (16 * MIB));
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize") > 0, driver_version < 12050);
}

TEST(so_do_those_whose_stream_is_never_named_again)
{
    check_streams_that_never_answer(13000);
}

TEST(even_on_a_driver_with_no_event_for_a_context)
{
    check_streams_that_never_answer(12000);
}

TEST(streams_destroyed_unreleased_do_not_swell_the_cache)
{
    start(80 * GIB);
    for (int i = 0; i < 200; i++) {
        CUstream passing = new_stream();
        churn(32 * MIB, passing);
        fake_cuda_finish_all();
        assert_cu(cuStreamDestroy(passing));
    }
    assert_in_range(vrk_max_memory_reserved(0), 1, 5 * (32 * MIB));
}

TEST(an_old_driver_is_not_synchronised_for_streams_that_only_rest)
{
    fake_cuda_config config = machine(80 * GIB);
    config.driver_version = 12020;
    start_on(config, 0);
    for (int i = 0; i < 20; i++) {
        churn(32 * MIB, new_stream());
    }
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 0);
}

TEST(nor_do_ranges_that_are_too_small_for_the_next_stream)
{
    start(80 * GIB);
    for (size_t size = 100 * MIB; size <= 300 * MIB; size += 4 * MIB) {
        CUstream passing = new_stream();
        churn(size, passing);
        assert_ok(vrk_release_stream(passing));
        assert_cu(cuStreamDestroy(passing));
        fake_cuda_finish_all();
    }
    assert_in_range(vrk_max_memory_reserved(0), 1, 3 * (300 * MIB));
}

TEST(capturing_again_and_again_holds_a_few_blocks)
{
    start(80 * GIB);
    CUstream stream = new_stream(), launcher = new_stream();
    for (int i = 0; i < 120; i++) {
        begin_capture(stream);
        buffer output = take(16 * MIB, stream);
        CUgraphExec graph = end_capture(stream);
        assert_cu(cuGraphLaunch(graph, launcher));
        fake_cuda_finish_all();
        assert_ok(i < 60 ? vrk_free(output.pointer) : vrk_free_on_stream(output.pointer, launcher));
        destroy_graph(graph);
    }
    assert_in_range(vrk_max_memory_reserved(0), 1, 4 * (16 * MIB));
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 0);
}

/* The peak that 60 graphs add to that of some weights, each with `count` outputs. */
static size_t growth_from_captures(size_t count, size_t size, bool uses_pools)
{
    start(80 * GIB);
    CUstream stream = new_stream();
    take(10 * GIB, stream);
    for (int i = 0; i < 60; i++) {
        void *outputs[20];
        vrk_pool pool = VRK_POOL_DEFAULT;
        assert_ok(uses_pools ? vrk_pool_open(&pool, i < 30 ? NULL : "shared") : VRK_OK);
        assert_ok(vrk_pool_use(pool));
        begin_capture(stream);
        for (size_t j = 0; j < count; j++) {
            outputs[j] = take(size, stream).pointer;
        }
        CUgraphExec graph = end_capture(stream);
        assert_cu(cuGraphLaunch(graph, stream));
        fake_cuda_finish_all();
        for (size_t j = 0; j < count; j++) {
            assert_ok(vrk_free(outputs[j]));
        }
        destroy_graph(graph);
        assert_ok(uses_pools && i < 30 ? vrk_pool_release(pool) : VRK_OK);
    }
    return vrk_max_memory_reserved(0) - 10 * GIB;
}

TEST(so_does_capturing_with_many_outputs)
{
    assert_in_range(growth_from_captures(20, MIB, false), 1, 4 * (20 * MIB));
}

TEST(or_with_tiny_ones)
{
    assert_in_range(growth_from_captures(1, KIB, false), 1, 40 * MIB);
}

TEST(or_into_private_pools)
{
    assert_in_range(growth_from_captures(1, 16 * MIB, true), 1, 4 * (16 * MIB));
}

TEST(a_little_that_waits_is_not_worth_spoiling_an_unseen_capture)
{
    start(GIB);
    CUstream stream = new_stream();
    void *outputs[2], *ready;
    for (size_t i = 0; i < VRK_COUNT(outputs); i++) {
        begin_capture(stream);
        outputs[i] = take(KIB, stream).pointer;
        destroy_graph(end_capture(stream));
    }
    begin_capture(stream);
    for (size_t i = 0; i < VRK_COUNT(outputs); i++) {
        assert_ok(vrk_free(outputs[i]));
        assert_ok(vrk_malloc_sync(&ready, KIB));
        assert_ok(vrk_free(ready));
    }
    end_capture(stream);
}

TEST(a_deferred_free_after_a_capture_is_not_the_graphs)
{
    start(GIB);
    CUstream stream = new_stream();
    buffer earlier = take(32 * MIB, stream);
    graph_with_scratch(KIB, stream);
    assert_ok(vrk_free_deferred(earlier.pointer));
    assert_ptr_equal(take(32 * MIB, stream).pointer, earlier.pointer);
}

static void *churn_a_lot(void *stream)
{
    for (int i = 0; i < 100; i++) {
        churn_a_little(stream);
    }
    return NULL;
}

TEST(work_beside_a_capture_goes_on_reusing_its_memory)
{
    start(GIB);
    CUstream captured = new_stream();
    begin_capture(captured);
    churn(KIB, captured);
    on_another_thread(churn_a_lot, new_stream());
    end_capture(captured);
    assert_in_range(stats_of(0).active.all.current, 0, 1);
}

TEST(even_on_the_capturing_thread)
{
    start(GIB);
    CUstream captured = new_stream(), eager = new_stream();
    begin_capture(captured);
    churn(KIB, captured);
    for (int i = 0; i < 100; i++) {
        churn(32 * MIB, eager);
    }
    end_capture(captured);
    assert_in_range(vrk_max_memory_reserved(0), 1, 4 * (32 * MIB));
}

TEST(a_request_that_cannot_wait_succeeds_when_tried_again)
{
    start(GIB);
    CUstream a = new_stream();
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_NO_WAIT;
    for (int is_own = 0; is_own < 2; is_own++) {
        void *blocks[8];
        for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
            blocks[i] = take(100 * MIB, a).pointer;
        }
        for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
            assert_ok(vrk_free(blocks[i]));
        }
        fake_cuda_clear_calls();
        if (vrk_malloc_ex(blocks, 900 * MIB, is_own ? a : NULL, &options) != VRK_OK) {
            fake_cuda_finish_all();
            assert_ok(vrk_malloc_ex(blocks, 900 * MIB, is_own ? a : NULL, &options));
        }
        assert_int_equal(
            fake_cuda_calls("cuCtxSynchronize") + fake_cuda_calls("cuEventSynchronize"), 0);
        assert_ok(vrk_free(blocks[0]));
        assert_all_returns();
    }
}

TEST(a_hopeless_request_takes_no_pages)
{
    start(GIB);
    take(300 * MIB, NULL);
    fake_cuda_clear_calls();
    run_out(900 * MIB, NULL);
    assert_int_equal(fake_cuda_calls("cuMemCreate"), 0);
}

TEST(a_growing_pinned_buffer_pins_a_few_times_its_peak)
{
    start(GIB);
    CUstream stream = new_stream();
    for (size_t size = 100 * MIB; size <= 600 * MIB; size += 2 * MIB) {
        void *pointer = take_kind(size, stream, VRK_MEMORY_PINNED).pointer;
        fake_cuda_finish_stream(stream);
        assert_ok(vrk_free(pointer));
    }
    assert_in_range(peak_reserved(VRK_MEMORY_PINNED), 1, 3 * (600 * MIB));
}

TEST(even_if_its_requests_cannot_wait)
{
    start(GIB);
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.kind = VRK_MEMORY_PINNED;
    options.flags = VRK_ALLOC_NO_WAIT;
    for (size_t size = 100 * MIB; size <= 600 * MIB; size += 2 * MIB) {
        void *pointer;
        assert_ok(vrk_malloc_ex(&pointer, size, NULL, &options));
        assert_ok(vrk_free(pointer));
    }
    assert_in_range(peak_reserved(VRK_MEMORY_PINNED), 1, 3 * (600 * MIB));
}

static void *leave_work_and_end(void *unused)
{
    use_device(0);
    churn(400 * MIB, CU_STREAM_PER_THREAD);
    return unused;
}

TEST(a_shortage_waits_for_the_work_that_threads_left)
{
    start(GIB);
    on_another_thread(leave_work_and_end, NULL);
    on_another_thread(leave_work_and_end, NULL);
    take(900 * MIB, NULL);
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 0);
}

static void *work_and_end(void *unused)
{
    use_device(0);
    churn(4 * KIB, CU_STREAM_PER_THREAD);
    fake_cuda_finish_stream(CU_STREAM_PER_THREAD);
    return unused;
}

TEST(a_finished_threads_cache_passes_on)
{
    start(80 * GIB);
    for (int i = 0; i < 300; i++) {
        on_another_thread(work_and_end, NULL);
    }
    assert_int_equal(vrk_max_memory_reserved(0), 2 * MIB);
    assert_in_range(count_records(), 1, 100);
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize") + fake_cuda_calls("cuCtxRecordEvent"), 0);
}

static size_t room(void)
{
    vrk_device_memory memory = {.struct_size = sizeof memory};
    assert_ok(vrk_get_device_memory(0, &memory));
    return memory.room_bytes;
}

TEST(what_graphs_hold_is_not_room)
{
    start(40 * GIB);
    CUstream stream = new_stream();
    buffer input = take(2 * GIB, stream);
    begin_capture(stream);
    churn(30 * GIB, stream);
    assert_ok(vrk_free(input.pointer));
    CUgraphExec graph = end_capture(stream);
    assert_int_equal(room(), 8 * GIB);
    destroy_graph(graph);
    assert_int_equal(room(), 40 * GIB);
}

static atomic_bool is_capturing;

static void *capture_briefly(void *unused)
{
    use_device(0);
    CUstream stream = new_stream();
    begin_capture(stream);
    churn(KIB, stream);
    is_capturing = true;
    usleep(20000);
    destroy_graph(end_capture(stream));
    return unused;
}

TEST(a_request_outwaits_another_threads_capture)
{
    start(GIB);
    churn(700 * MIB, new_stream());
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, capture_briefly, NULL), 0);
    while (!is_capturing) {
        usleep(100);
    }
    take(800 * MIB, new_stream());
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static void *allocate_on(void *stream)
{
    use_device(0);
    take(32 * MIB, stream);
    return NULL;
}

/* The call that stalls holds up every other in the driver, and waits for a host function. */
TEST(a_deferred_free_passes_any_stalled_driver_call)
{
    start(80 * GIB);
    CUstream own = new_stream(), other = new_stream(), captured = new_stream();
    begin_capture(captured);
    churn(KIB, captured);
    size_t nth = 1;
    for (bool has_stalled = true; has_stalled; nth++) {
        buffer polled = take(32 * MIB, own), freed = take(MIB, own);
        share(polled, own, other);
        share(freed, own, other);
        assert_ok(vrk_free(polled.pointer));
        pthread_t thread;
        fake_cuda_stall_call(NULL, nth, true);
        assert_int_equal(pthread_create(&thread, NULL, allocate_on, own), 0);
        has_stalled = fake_cuda_await_blocked_threads(1, 200);
        if (!has_stalled) {
            fake_cuda_resume_calls();
        }
        assert_ok(vrk_free_deferred(freed.pointer));
        fake_cuda_resume_calls();
        assert_int_equal(pthread_join(thread, NULL), 0);
        fake_cuda_finish_stream(other);
    }
    assert_true(nth > 10);
}

TEST(pages_serve_what_an_integrated_gpu_refuses_whole)
{
    fake_cuda_config config = machine(GIB);
    config.integrated = true;
    config.max_allocation = 256 * MIB;
    start_on(config, 0);
    void *large = churn(600 * MIB, NULL);
    assert_ptr_equal(take(600 * MIB, NULL).pointer, large);
    assert_true(info_of(large).expandable);
    assert_false(info_of(take(MIB, NULL).pointer).expandable);
    assert_int_equal(stats_of(0).num_alloc_retries, 1);
}

int run_progress_tests(void)
{
    const struct CMUnitTest tests[] = {
        EXPANDABLE(a_busy_neighbour_does_not_keep_its_whole_hole),
        BOTH_MODES(a_graph_destroyed_in_flight_is_waited_for),
        FIXED(deferred_frees_of_a_recorded_block_come_back),
        CASE_WITH(and_go_to_the_driver_when_caching_is_off, "", "caching:False"),
        BOTH_MODES(a_block_that_waits_for_a_peer_comes_back_after_its_reset),
        BOTH_MODES(so_do_those_whose_stream_is_never_named_again),
        FIXED(even_on_a_driver_with_no_event_for_a_context),
        BOTH_MODES(streams_destroyed_unreleased_do_not_swell_the_cache),
        FIXED(an_old_driver_is_not_synchronised_for_streams_that_only_rest),
        EXPANDABLE(nor_do_ranges_that_are_too_small_for_the_next_stream),
        BOTH_MODES(capturing_again_and_again_holds_a_few_blocks),
        FIXED(so_does_capturing_with_many_outputs),
        FIXED(or_with_tiny_ones),
        FIXED(or_into_private_pools),
        FIXED(a_little_that_waits_is_not_worth_spoiling_an_unseen_capture),
        BOTH_MODES(a_deferred_free_after_a_capture_is_not_the_graphs),
        BOTH_MODES(work_beside_a_capture_goes_on_reusing_its_memory),
        BOTH_MODES(even_on_the_capturing_thread),
        BOTH_MODES(a_request_that_cannot_wait_succeeds_when_tried_again),
        CASE_WITH(a_request_that_cannot_wait_succeeds_when_tried_again, "_compat",
                  "compat:pytorch"),
        EXPANDABLE(a_hopeless_request_takes_no_pages),
        FIXED(a_growing_pinned_buffer_pins_a_few_times_its_peak),
        FIXED(even_if_its_requests_cannot_wait),
        FIXED(a_shortage_waits_for_the_work_that_threads_left),
        BOTH_MODES(a_finished_threads_cache_passes_on),
        BOTH_MODES(what_graphs_hold_is_not_room),
        BOTH_MODES(a_request_outwaits_another_threads_capture),
        CASE_WITH(a_request_outwaits_another_threads_capture, "_compat", "compat:pytorch"),
        FIXED(a_deferred_free_passes_any_stalled_driver_call),
        FIXED(pages_serve_what_an_integrated_gpu_refuses_whole),
    };
    return run_isolated(tests);
}
