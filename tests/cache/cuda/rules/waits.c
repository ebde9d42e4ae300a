/* What a shortage waits for, and what it does not. */
#include "cache/order/order.h"

#include "cache/cuda/rules/scene.h"

#include <dirent.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>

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

TEST(a_pool_that_a_live_graph_holds_costs_only_the_wait_for_that_graph)
{
    begin_scene();
    use_new_pool();
    open_capture(own);
    end_capture(own);
    assert_ok(vrk_empty_cache());
    assert_int_equal(host_waits(), 1);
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
    use_new_pool();
    assert_ok(vrk_suspend_sync());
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
        assert_ok(vrk_enable_peer_access(0, (int)i + 1));
        take(KIB, stream_on_device((int)i + 1));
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
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 1 + VRK_COUNT(guests));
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
    stop_time();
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

TEST(nor_does_it_give_up_on_its_threads_own_stream_to_block_on_another)
{
    begin_scene();
    churn(400 * MIB, CU_STREAM_PER_THREAD);
    churn(400 * MIB, third);
    assert_ok(vrk_release_stream(third));
    stop_time();
    fake_cuda_finish_after_queries(CU_STREAM_PER_THREAD, 600);
    take(500 * MIB, CU_STREAM_PER_THREAD);
    assert_false(fake_cuda_stream_is_idle(third));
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

TEST(keeping_a_ratio_fences_the_stream_of_the_request_and_not_its_context)
{
    begin_scene();
    configure("max_reserved_ratio:1.1");
    churn(2 * WHOLE, own);
    take(3 * WHOLE, own);
    assert_int_equal(vrk_memory_reserved(0), 3 * WHOLE);
    assert_int_equal(context_proofs(), 0);
}

static buffer supply[20];
static size_t supplied;

/* Each wait leaves a segment behind that it has not proven. */
static void free_one_at_each(const char *function, void *wait)
{
    if (!strcmp(function, wait)) {
        assert_in_range(supplied, 0, VRK_COUNT(supply) - 1);
        subject = supply[supplied++];
        elsewhere(free_subject);
    }
}

static void keep_busy(CUstream stream, char *wait)
{
    for (size_t i = 0; i < VRK_COUNT(supply); i++) {
        supply[i] = take(WHOLE, stream);
    }
    assert_ok(vrk_free(supply[supplied++].pointer));
    fake_cuda_set_call_hook(free_one_at_each, wait);
}

TEST(one_synchronisation_does_for_all_streams_however_busy_they_are)
{
    begin_scene();
    churn(2 * WHOLE, own);
    keep_busy(other, "cuCtxSynchronize");
    assert_ok(vrk_empty_cache());
    /* The second follows the wait for graphs. */
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 2);
}

TEST(a_shortage_has_no_more_than_a_third_for_its_claim)
{
    begin_scene();
    keep_busy(other, "cuCtxSynchronize");
    run_out(800 * MIB, own);
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 3);
}

TEST(a_busy_registered_stream_does_not_keep_others_from_being_waited_for)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    keep_busy(other, "cuEventSynchronize");
    churn(2 * WHOLE, own);
    assert_ok(vrk_empty_cache());
    assert_true(fake_cuda_stream_is_idle(own));
}

static void *miss(void *unused)
{
    use_device(0);
    take(KIB, third);
    return unused;
}

/* That thread alone may retire the fence, so waiting for its event again and again would spin. */
TEST(a_shortage_sleeps_while_another_thread_polls_the_only_fenced_stream)
{
    pthread_t poller;
    begin_scene();
    subject = take(700 * MIB, own);
    share(subject, own, other);
    free_subject();
    fake_cuda_finish_all();
    fake_cuda_stall_call("cuEventQuery", 1, false);
    assert_int_equal(pthread_create(&poller, NULL, miss, NULL), 0);
    assert_true(fake_cuda_await_blocked_threads(1, 60000));
    before_call("cuEventSynchronize", 1, fake_cuda_resume_calls);
    at_next_sleep(fake_cuda_resume_calls);
    take(700 * MIB, own);
    assert_true(time_asleep() > 0);
    assert_int_equal(pthread_join(poller, NULL), 0);
}

static void check_graphs_of_two_contexts(int first)
{
    CUstream streams[2];
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.kind = VRK_MEMORY_PINNED;
    begin_scene();
    take(KIB, own);
    take(KIB, stream_on_device(1));
    for (int i = 0; i < 2; i++) {
        void *pointer;
        use_device(first ^ i);
        streams[i] = new_stream();
        begin_capture(streams[i]);
        assert_ok(vrk_malloc_ex(&pointer, WHOLE, streams[i], &options));
        touch(as_buffer(pointer, WHOLE), streams[i]);
        CUgraphExec graph = end_capture(streams[i]);
        assert_ok(vrk_free_sync(pointer));
        assert_cu(cuGraphLaunch(graph, streams[i]));
        assert_cu(cuGraphExecDestroy(graph));
    }
    assert_ok(vrk_empty_cache());
    assert_true(fake_cuda_stream_is_idle(streams[0]) && fake_cuda_stream_is_idle(streams[1]));
}

TEST(the_graphs_of_every_context_that_shares_a_cache_are_waited_for)
{
    check_graphs_of_two_contexts(0);
}

TEST(whichever_context_came_first)
{
    check_graphs_of_two_contexts(1);
}

static struct {
    pthread_t thread;
    sigset_t blocked;
    sem_t has_begun, may_end;
} asker;

static void hold_asker(void)
{
    asker.thread = pthread_self();
    pthread_sigmask(SIG_SETMASK, NULL, &asker.blocked);
    sem_post(&asker.has_begun);
    sem_wait(&asker.may_end);
}

TEST(the_thread_that_asks_takes_no_signal_and_needs_no_joining)
{
    const int signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1, SIGUSR2,
                           SIGPIPE, SIGALRM, SIGTERM, SIGCHLD, SIGWINCH};
    sigset_t mine;
    begin_scene();
    subject = take(KIB, own);
    open_third();
    assert_int_equal(sem_init(&asker.has_begun, 0, 0) | sem_init(&asker.may_end, 0, 0), 0);
    sigemptyset(&mine);
    sigaddset(&mine, SIGUSR1);
    assert_int_equal(pthread_sigmask(SIG_SETMASK, &mine, NULL), 0);
    before_call("cuStreamIsCapturing", 1, hold_asker);
    stop_time();
    assert_ok(vrk_free_deferred(subject.pointer));
    sem_wait(&asker.has_begun);

    assert_int_equal(pthread_sigmask(SIG_SETMASK, NULL, &mine), 0);
    for (size_t i = 0; i < VRK_COUNT(signals); i++) {
        assert_true(sigismember(&asker.blocked, signals[i]));
        assert_int_equal(sigismember(&mine, signals[i]), signals[i] == SIGUSR1);
    }
    pthread_attr_t attributes;
    int detachment;
    assert_int_equal(pthread_getattr_np(asker.thread, &attributes), 0);
    assert_int_equal(pthread_attr_getdetachstate(&attributes, &detachment), 0);
    pthread_attr_destroy(&attributes);
    assert_int_equal(detachment, PTHREAD_CREATE_DETACHED);
    sem_post(&asker.may_end);
    end_capture(third);
}

TEST(a_capture_on_a_device_that_was_reset_does_not_stop_a_wait_for_its_lost_context)
{
    begin_scene();
    take_idle();
    assert_ok(vrk_record_stream(subject.pointer, stream_on_device(1)));
    assert_cu(cuDevicePrimaryCtxReset(1));
    use_device(1);
    CUstream remote = new_stream();
    open_capture(remote);
    assert_ok(vrk_free_sync(subject.pointer));
    end_capture(remote);
}

TEST(a_fence_that_cannot_be_waited_for_is_replaced_when_its_stream_is_next_named)
{
    begin_scene();
    configure("context_sync:False");
    take(KIB, other);
    subject = take(700 * MIB, own);
    share(subject, own, other);
    free_subject();
    fake_cuda_fail("cuEventSynchronize", 1, true, PASSING_ERROR);
    run_out(700 * MIB, third);
    fake_cuda_clear_faults();
    take(KIB, other);
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

TEST(a_shortage_waits_for_more_and_more_fences_between_its_tries)
{
    size_t tries = 0;
    begin_scene();
    for (int i = 0; i < 100; i++) {
        free_on_other();
    }
    vrk_waiter waiter = {.cache = device_cache()};
    vrk_cache_lock(waiter.cache);
    for (; waiter.cache->fenced_count > 0; tries++) {
        bool has_news = false;
        assert_ok(vrk_wait_for_memory(&waiter, &has_news));
        assert_true(has_news);
    }
    vrk_cache_unlock(waiter.cache);
    assert_in_range(tries, 8, 30);
}

int run_wait_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(deferred_frees_have_one_thread_ask_a_stalled_driver),
        FIXED(emptying_the_cache_waits_for_no_stream_that_has_nothing_to_give),
        FIXED(nor_for_a_graph_that_keeps_no_free_memory),
        FIXED(a_pool_that_a_live_graph_holds_costs_only_the_wait_for_that_graph),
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
        FIXED(nor_does_it_give_up_on_its_threads_own_stream_to_block_on_another),
        FIXED(a_shortage_that_synchronises_says_so_in_the_statistics),
        FIXED(emptying_the_cache_synchronises_once_instead_of_waiting_for_each_fence),
        FIXED(and_fences_a_registered_stream_once),
        FIXED(a_shortage_of_unordered_memory_synchronises_with_no_event_first),
        FIXED(a_shortage_does_not_wait_for_a_contexts_event),
        FIXED(garbage_is_collected_for_unordered_requests_too),
        FIXED(a_guest_that_has_faulted_does_not_keep_a_device_from_being_released),
        FIXED(a_busy_program_cannot_keep_a_request_waiting),
        FIXED(a_context_that_refuses_to_be_synchronised_is_not_asked_for_each_stream),
        FIXED(keeping_a_ratio_fences_the_stream_of_the_request_and_not_its_context),
        FIXED(one_synchronisation_does_for_all_streams_however_busy_they_are),
        FIXED(a_shortage_has_no_more_than_a_third_for_its_claim),
        FIXED(a_busy_registered_stream_does_not_keep_others_from_being_waited_for),
        FIXED(a_shortage_sleeps_while_another_thread_polls_the_only_fenced_stream),
        FIXED(the_graphs_of_every_context_that_shares_a_cache_are_waited_for),
        FIXED(whichever_context_came_first),
        FIXED(the_thread_that_asks_takes_no_signal_and_needs_no_joining),
        FIXED(a_capture_on_a_device_that_was_reset_does_not_stop_a_wait_for_its_lost_context),
        FIXED(a_fence_that_cannot_be_waited_for_is_replaced_when_its_stream_is_next_named),
        FIXED(a_shortage_waits_for_more_and_more_fences_between_its_tries),
    };
    return run_isolated(tests);
}
