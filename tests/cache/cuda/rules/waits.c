/* What a shortage waits for, and what it does not. */
#include "cache/cuda/rules/scene.h"

#include <dirent.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <vramkeep/watch.h>

static double seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Unlike the time, this does not grow on a busy machine. */
static long naps(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

static void open_third(void)
{
    assert_cu(cuStreamBeginCapture(third, CU_STREAM_CAPTURE_MODE_RELAXED));
    take(KIB, third);
}

static void suspend(void)
{
    assert_ok(vrk_suspend_sync());
}

static void assert_fails_patiently(void)
{
    double began = seconds();
    run_out(800 * MIB, own);
    assert_true(seconds() - began > 0.45);
}

static void assert_fails_at_once(void)
{
    long before = naps();
    run_out(800 * MIB, own);
    assert_in_range(naps() - before, 0, 15);
}

TEST(a_request_gives_another_threads_capture_half_a_second)
{
    begin_scene();
    churn(700 * MIB, other);
    elsewhere(open_third);
    assert_fails_patiently();
}

TEST(and_another_threads_suspension_once_its_own_is_over)
{
    begin_scene();
    churn(700 * MIB, other);
    suspend();
    assert_ok(vrk_resume_sync());
    elsewhere(suspend);
    assert_ok(vrk_resume_sync());
    elsewhere(suspend);
    assert_fails_patiently();
}

TEST(it_does_not_wait_for_its_own_threads_capture)
{
    begin_scene();
    churn(700 * MIB, other);
    open_third();
    assert_fails_at_once();
}

TEST(or_suspension)
{
    begin_scene();
    churn(700 * MIB, other);
    suspend();
    assert_fails_at_once();
}

TEST(or_for_any_if_nothing_is_cached)
{
    begin_scene();
    take(700 * MIB, other);
    elsewhere(suspend);
    assert_fails_at_once();
}

static size_t count_threads(void)
{
    size_t count = 0;
    DIR *tasks = opendir("/proc/self/task");
    assert_non_null(tasks);
    while (readdir(tasks)) {
        count++;
    }
    closedir(tasks);
    return count;
}

TEST(deferred_frees_have_one_thread_ask_a_stalled_driver)
{
    begin_scene();
    buffer blocks[] = {take(KIB, own), take(KIB, own), take(KIB, own)};
    open_third();
    fake_cuda_stall_call(NULL, 1, true);
    assert_ok(vrk_free_deferred(blocks[0].pointer));
    size_t threads = count_threads();
    assert_ok(vrk_free_deferred(blocks[1].pointer));
    assert_ok(vrk_free_deferred(blocks[2].pointer));
    assert_int_equal(count_threads(), threads);
    fake_cuda_resume_calls();
    end_capture(third);
}

TEST(emptying_the_cache_waits_for_no_stream_that_has_nothing_to_give)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    churn(2 * WHOLE, own);
    take(WHOLE, own);
    take(WHOLE, other);
    assert_ok(vrk_empty_cache());
    assert_ok(vrk_trim(0, WHOLE));
    assert_int_equal(host_waits() + fake_cuda_calls("cuEventRecord"), 0);
}

TEST(nor_for_a_graph_that_keeps_no_free_memory)
{
    begin_scene();
    open_third();
    assert_cu(cuGraphLaunch(end_capture(third), third));
    assert_ok(vrk_empty_cache());
    assert_int_equal(host_waits(), 0);
}

TEST(a_graph_that_was_destroyed_in_flight_gives_back_a_block_that_it_kept)
{
    fake_cuda_config config = machine(GIB);
    config.background_destructors = true;
    begin_scene_on(config);
    subject = take(700 * MIB, own);
    fake_cuda_finish_all();
    open_third();
    touch(subject, third);
    assert_ok(vrk_free(subject.pointer));
    CUgraphExec graph = end_capture(third);
    assert_cu(cuGraphLaunch(graph, third));
    assert_cu(cuGraphExecDestroy(graph));
    assert_ok(vrk_empty_cache());
    assert_true(fake_cuda_stream_is_idle(third));
}

TEST(a_shortage_fences_its_own_stream_and_not_the_context)
{
    begin_scene();
    churn(700 * MIB, own);
    take(800 * MIB, own);
    assert_int_equal(context_proofs(), 0);
}

TEST(a_registered_stream_answers_for_the_graphs_that_it_captured)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    take(KIB, own);
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, NULL));
    assert_ok(vrk_pool_use(pool));
    suspend();
    begin_capture(own);
    churn(WHOLE, own);
    destroy_graph(end_capture(own));
    assert_ok(vrk_resume_sync());
    assert_ok(vrk_empty_cache());
    assert_int_equal(vrk_memory_reserved(0), 2 * MIB);
    assert_int_equal(context_proofs(), 0);
}

TEST(a_registered_stream_is_waited_for_though_its_context_may_not_be)
{
    begin_scene();
    configure("context_sync:False");
    churn(WHOLE, own);
    assert_ok(vrk_register_stream(other));
    churn(2 * WHOLE, other);
    assert_ok(vrk_empty_cache());
    assert_int_equal(vrk_memory_reserved(0), WHOLE);
}

TEST(a_registered_stream_that_cannot_be_fenced_is_synchronised)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    churn(WHOLE, other);
    fake_cuda_fail("cuEventRecord", 1, true, PASSING_ERROR);
    assert_all_returns();
}

TEST(emptying_the_cache_reports_a_fault_that_a_fence_meets)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    churn(WHOLE, other);
    fake_cuda_fail("cuEventRecord", 1, false, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_status(vrk_empty_cache(), VRK_ERROR_DEVICE_FAULT);
}

TEST(and_a_synchronisation_that_fails)
{
    begin_scene();
    churn(WHOLE, other);
    fake_cuda_fail("cuCtxSynchronize", 1, false, PASSING_ERROR);
    assert_status(vrk_empty_cache(), VRK_ERROR_DRIVER);
}

TEST(a_shortage_takes_whichever_stream_finishes_first)
{
    begin_scene();
    for (int is_other_first = 0; is_other_first < 2; is_other_first++) {
        buffer blocks[] = {take(400 * MIB, own), take(400 * MIB, own)};
        CUstream quick = is_other_first ? other : third, slow = is_other_first ? third : other;
        share(blocks[0], own, other);
        share(blocks[1], own, third);
        assert_ok(vrk_free(blocks[0].pointer));
        assert_ok(vrk_free(blocks[1].pointer));
        fake_cuda_finish_after_queries(quick, 12);
        churn(400 * MIB, own);
        assert_false(fake_cuda_stream_is_idle(slow));
        assert_all_returns();
    }
}

TEST(releasing_a_device_waits_for_every_guest_and_for_no_other_context)
{
    fake_cuda_config config = machine(GIB);
    config.device_count = 5;
    begin_scene_on(config);
    subject = take(WHOLE, own);
    share(subject, own, other);
    const int guests[] = {2, 1, 3};
    fake_cuda_work work[VRK_COUNT(guests)];
    for (size_t i = 0; i < VRK_COUNT(guests); i++) {
        assert_ok(vrk_enable_peer_access(0, guests[i]));
    }
    for (size_t i = 0; i < VRK_COUNT(guests); i++) {
        work[i] = share(subject, own, stream_on_device(guests[i]));
    }
    take_kind(KIB, own, VRK_MEMORY_PINNED);
    CUstream unrelated = stream_on_device(4);
    buffer theirs = take_kind(KIB, unrelated, VRK_MEMORY_PINNED);
    assert_ok(vrk_record_stream(theirs.pointer, unrelated));
    assert_ok(vrk_release_device(0));
    for (size_t i = 0; i < VRK_COUNT(guests); i++) {
        assert_true(fake_cuda_is_finished(work[i]));
    }
    assert_false(fake_cuda_stream_is_idle(unrelated));
}

TEST(it_fails_if_a_guest_cannot_be_waited_for)
{
    begin_scene();
    assert_ok(vrk_enable_peer_access(0, 1));
    CUstream remote = stream_on_device(1);
    subject = take(WHOLE, own);
    share(subject, own, remote);
    use_device(1);
    open_capture(remote);
    assert_status(vrk_release_device(0), VRK_ERROR_CAPTURE);
    end_capture(remote);
}

TEST(a_guests_graph_is_waited_for_too)
{
    begin_scene();
    assert_ok(vrk_enable_peer_access(0, 1));
    CUstream remote = stream_on_device(1);
    subject = take(WHOLE, own);
    fake_cuda_finish_all();
    use_device(1);
    open_capture(remote);
    touch(subject, remote);
    assert_ok(vrk_free(subject.pointer));
    assert_cu(cuGraphLaunch(end_capture(remote), remote));
    assert_ok(vrk_release_device(0));
    assert_true(fake_cuda_stream_is_idle(remote));
}

static void assert_only_third_is_waited_for(size_t queries)
{
    fake_cuda_finish_after_queries(third, queries);
    take(400 * MIB, own);
    assert_false(fake_cuda_stream_is_idle(other));
}

static void register_both(void)
{
    assert_ok(vrk_register_stream(other));
    assert_ok(vrk_register_stream(third));
}

TEST(a_shortage_polls_registered_streams_before_it_blocks_on_one)
{
    begin_scene();
    register_both();
    churn(400 * MIB, other);
    churn(400 * MIB, third);
    assert_only_third_is_waited_for(30);
}

TEST(it_never_blocks_on_one_of_several_streams_that_blocks_wait_for)
{
    begin_scene();
    register_both();
    buffer blocks[] = {take(400 * MIB, own), take(400 * MIB, own)};
    share(blocks[0], own, other);
    share(blocks[1], own, third);
    assert_ok(vrk_free(blocks[0].pointer));
    assert_ok(vrk_free(blocks[1].pointer));
    fake_cuda_finish_stream(own);
    assert_only_third_is_waited_for(600);
}

TEST(nor_on_one_of_several_that_were_released)
{
    begin_scene();
    churn(400 * MIB, other);
    churn(400 * MIB, third);
    assert_ok(vrk_release_stream(other));
    assert_ok(vrk_release_stream(third));
    assert_only_third_is_waited_for(600);
}

TEST(a_shortage_that_synchronises_says_so_in_the_statistics)
{
    begin_scene();
    churn(700 * MIB, other);
    take(800 * MIB, own);
    assert_int_equal(stats_of(0).num_sync_all_streams, 1);
}

TEST(emptying_the_cache_synchronises_once_instead_of_waiting_for_each_fence)
{
    begin_scene();
    churn(WHOLE, third);
    take_shared();
    assert_ok(vrk_free(subject.pointer));
    assert_ok(vrk_empty_cache());
    assert_int_equal(host_waits(), 1);
}

TEST(and_fences_a_registered_stream_once)
{
    begin_scene();
    register_both();
    churn(WHOLE, other);
    assert_ok(vrk_empty_cache());
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 1);
}

TEST(a_shortage_of_unordered_memory_synchronises_with_no_event_first)
{
    begin_scene();
    churn(700 * MIB, other);
    assert_ok(vrk_free(take_unordered(WHOLE, own).pointer));
    take_unordered(800 * MIB, own);
    assert_int_equal(fake_cuda_calls("cuCtxRecordEvent"), 0);
}

TEST(a_shortage_does_not_wait_for_a_contexts_event)
{
    begin_scene();
    assert_ok(vrk_free(take_unordered(400 * MIB, other).pointer));
    assert_ok(vrk_free(take_unordered(400 * MIB, other).pointer));
    assert_int_equal(fake_cuda_calls("cuCtxRecordEvent"), 1);
    take(800 * MIB, own);
    assert_int_equal(fake_cuda_calls("cuEventSynchronize"), 0);
}

TEST(garbage_is_collected_for_unordered_requests_too)
{
    begin_scene();
    configure("per_process_memory_fraction:0.9,garbage_collection_threshold:0.1");
    take(200 * MIB, third);
    assert_ok(vrk_free(take_unordered(WHOLE, other).pointer));
    take_unordered(2 * WHOLE, own);
    assert_int_equal(fake_cuda_calls("cuCtxRecordEvent"), 0);
    assert_true(fake_cuda_stream_is_idle(other));
}

TEST(a_guest_that_has_faulted_does_not_keep_a_device_from_being_released)
{
    begin_scene();
    assert_ok(vrk_enable_peer_access(0, 1));
    subject = take(WHOLE, own);
    share(subject, own, stream_on_device(1));
    fake_cuda_finish_all();
    fake_cuda_deinitialize();
    assert_ok(vrk_release_device(0));
}

static size_t room(void)
{
    vrk_device_memory memory = {.struct_size = sizeof memory};
    assert_ok(vrk_get_device_memory(0, &memory));
    return memory.room_bytes;
}

TEST(a_block_that_a_graph_and_others_keep_is_taken_from_the_room_once)
{
    begin_scene();
    take_shared();
    begin_capture(third);
    buffer scratch = take(WHOLE, third);
    assert_ok(vrk_free(subject.pointer));
    CUgraphExec graph = end_capture(third);
    open_third();
    assert_ok(vrk_free(scratch.pointer));
    end_capture(third);
    assert_int_equal(room(), GIB - 2 * WHOLE - 2 * MIB);
    destroy_graph(graph);
}

static void free_on_other(void)
{
    subject = take(KIB, own);
    order_after(other, own);
    touch(subject, other);
    assert_ok(vrk_free_on_stream(subject.pointer, other));
}

static void keep_freeing(const char *function, void *unused)
{
    (void)unused;
    if (!strcmp(function, "cuEventSynchronize") && fake_cuda_calls(function) < 50) {
        elsewhere(free_on_other);
    }
}

TEST(a_busy_program_cannot_keep_a_request_waiting)
{
    begin_scene();
    take(700 * MIB, third);
    free_on_other();
    fake_cuda_finish_stream(own);
    fake_cuda_set_call_hook(keep_freeing, NULL);
    run_out(800 * MIB, third);
    assert_in_range(fake_cuda_calls("cuEventSynchronize"), 1, 5);
}

TEST(a_context_that_refuses_to_be_synchronised_is_not_asked_for_each_stream)
{
    CUstream blocking;
    begin_scene();
    for (int i = 0; i < 30; i++) {
        churn(KIB, new_stream());
    }
    assert_cu(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    begin_capture(blocking);
    fake_cuda_clear_calls();
    assert_ok(vrk_empty_cache());
    assert_in_range(fake_cuda_calls("cuStreamIsCapturing"), 1, 10);
    end_capture(blocking);
}

int run_wait_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_request_gives_another_threads_capture_half_a_second),
        FIXED(and_another_threads_suspension_once_its_own_is_over),
        FIXED(it_does_not_wait_for_its_own_threads_capture),
        FIXED(or_suspension),
        FIXED(or_for_any_if_nothing_is_cached),
        FIXED(deferred_frees_have_one_thread_ask_a_stalled_driver),
        FIXED(emptying_the_cache_waits_for_no_stream_that_has_nothing_to_give),
        FIXED(nor_for_a_graph_that_keeps_no_free_memory),
        FIXED(a_graph_that_was_destroyed_in_flight_gives_back_a_block_that_it_kept),
        FIXED(a_shortage_fences_its_own_stream_and_not_the_context),
        FIXED(a_registered_stream_answers_for_the_graphs_that_it_captured),
        FIXED(a_registered_stream_is_waited_for_though_its_context_may_not_be),
        FIXED(a_registered_stream_that_cannot_be_fenced_is_synchronised),
        FIXED(emptying_the_cache_reports_a_fault_that_a_fence_meets),
        FIXED(and_a_synchronisation_that_fails),
        FIXED(a_shortage_takes_whichever_stream_finishes_first),
        FIXED(releasing_a_device_waits_for_every_guest_and_for_no_other_context),
        FIXED(it_fails_if_a_guest_cannot_be_waited_for),
        FIXED(a_guests_graph_is_waited_for_too),
        FIXED(a_shortage_polls_registered_streams_before_it_blocks_on_one),
        FIXED(it_never_blocks_on_one_of_several_streams_that_blocks_wait_for),
        FIXED(nor_on_one_of_several_that_were_released),
        FIXED(a_shortage_that_synchronises_says_so_in_the_statistics),
        FIXED(emptying_the_cache_synchronises_once_instead_of_waiting_for_each_fence),
        FIXED(and_fences_a_registered_stream_once),
        FIXED(a_shortage_of_unordered_memory_synchronises_with_no_event_first),
        FIXED(a_shortage_does_not_wait_for_a_contexts_event),
        FIXED(garbage_is_collected_for_unordered_requests_too),
        FIXED(a_guest_that_has_faulted_does_not_keep_a_device_from_being_released),
        FIXED(a_block_that_a_graph_and_others_keep_is_taken_from_the_room_once),
        FIXED(a_busy_program_cannot_keep_a_request_waiting),
        FIXED(a_context_that_refuses_to_be_synchronised_is_not_asked_for_each_stream),
    };
    return run_isolated(tests);
}
