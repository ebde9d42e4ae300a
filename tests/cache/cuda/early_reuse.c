/* The one rule for who a freed block waits for, in the cases that are easiest to get wrong. */
#include "cache/cuda/rig.h"

#include <pthread.h>
#include <semaphore.h>

TEST(a_graphs_block_waits_for_both_its_streams)
{
    start(GIB);
    CUstream a = new_stream(), b = new_stream(), c = new_stream();
    begin_capture(a);
    buffer x = take(32 * MIB, a);
    CUgraphExec graph = end_capture(a);
    assert_cu(cuGraphLaunch(graph, b));
    order_after(a, b);
    touch(x, a);
    assert_ok(vrk_free_on_stream(x.pointer, b));
    assert_cu(cuGraphExecDestroy(graph));
    fake_cuda_finish_stream(b);
    fake_cuda_run_destructors();
    assert_ptr_not_equal(take(32 * MIB, c).pointer, x.pointer);
    take(KIB, a);
    fake_cuda_finish_stream(a);
    assert_ptr_equal(take(32 * MIB, c).pointer, x.pointer);
}

TEST(a_new_stream_does_not_answer_for_the_one_that_was_captured)
{
    start(GIB);
    CUstream a = new_stream(), b = new_stream();
    begin_capture(a);
    buffer x = take(32 * MIB, a);
    destroy_graph(end_capture(a));
    touch(x, a);
    assert_ok(vrk_free_on_stream(x.pointer, b));
    assert_cu(cuStreamDestroy(a));
    assert_ptr_equal(new_stream(), a);
    take(KIB, a);
    assert_ptr_not_equal(take(32 * MIB, b).pointer, x.pointer);
}

static vrk_status free_on_legacy(void *pointer)
{
    return vrk_free_on_stream(pointer, NULL);
}

TEST(a_seen_capture_keeps_a_block_of_any_stream_from_any_free)
{
    vrk_status (*const frees[])(void *) = {vrk_free, vrk_free_deferred, free_on_legacy};
    start(GIB);
    CUstream a = new_stream(), b = new_stream();
    for (size_t i = 0; i < 3 * VRK_COUNT(frees); i++) {
        vrk_memory_kind kind = (vrk_memory_kind)(i % 3);
        buffer x = take_kind(32 * MIB, b, kind);
        fake_cuda_finish_all();
        begin_capture(a);
        churn(KIB, a);
        order_after(b, a);
        touch(x, b);
        order_after(a, b);
        assert_ok(frees[i / 3](x.pointer));
        CUgraphExec graph = end_capture(a);
        assert_ok(vrk_empty_cache());
        assert_ok(vrk_free(take_kind(32 * MIB, b, kind).pointer));
        assert_cu(cuGraphLaunch(graph, a));
        destroy_graph(graph);
        assert_all_returns();
    }
}

static buffer handed_on;

static void *take_on_stream(void *stream)
{
    use_device(0);
    handed_on = take(32 * MIB, stream);
    return NULL;
}

TEST(a_block_born_beside_a_capture_stays_if_its_stream_joins)
{
    start(GIB);
    CUstream a = new_stream(), b = new_stream();
    begin_capture(a);
    churn(KIB, a);
    on_another_thread(take_on_stream, b);
    fake_cuda_finish_stream(b);
    order_after(b, a);
    touch(handed_on, b);
    order_after(a, b);
    assert_ok(vrk_free(handed_on.pointer));
    CUgraphExec graph = end_capture(a);
    churn(32 * MIB, b);
    assert_cu(cuGraphLaunch(graph, a));
}

TEST(or_if_a_stream_that_was_declared_does)
{
    start(GIB);
    CUstream a = new_stream(), b = new_stream(), own = new_stream();
    begin_capture(a);
    churn(KIB, a);
    on_another_thread(take_on_stream, own);
    assert_ok(vrk_record_stream(handed_on.pointer, b));
    fake_cuda_finish_stream(own);
    order_after(b, a);
    touch(handed_on, b);
    order_after(a, b);
    assert_ok(vrk_free_deferred(handed_on.pointer));
    take(KIB, own);
    CUgraphExec graph = end_capture(a);
    assert_ok(vrk_empty_cache());
    assert_cu(cuGraphLaunch(graph, a));
}

static void *churn_on_stream(void *stream)
{
    use_device(0);
    churn(32 * MIB, stream);
    return NULL;
}

TEST(or_if_the_capturing_thread_frees_it)
{
    start(GIB);
    CUstream a = new_stream(), loader = new_stream();
    for (int is_deferred = 0; is_deferred < 2; is_deferred++) {
        begin_capture(a);
        churn(KIB, a);
        on_another_thread(take_on_stream, loader);
        fake_cuda_finish_stream(loader);
        touch(handed_on, a);
        assert_ok((is_deferred ? vrk_free_deferred : vrk_free)(handed_on.pointer));
        on_another_thread(churn_on_stream, loader);
        CUgraphExec graph = end_capture(a);
        assert_cu(cuGraphLaunch(graph, a));
        destroy_graph(graph);
        assert_all_returns();
    }
}

TEST(a_deferred_free_that_misses_a_captures_end_respects_later_work)
{
    start(GIB);
    CUstream a = new_stream(), b = new_stream();
    begin_capture(a);
    buffer x = take(32 * MIB, a);
    destroy_graph(end_capture(a));
    touch(x, a);
    fake_cuda_stall_call(NULL, 1, true);
    assert_ok(vrk_free_deferred(x.pointer));
    fake_cuda_resume_calls();
    assert_ptr_not_equal(take(32 * MIB, b).pointer, x.pointer);
}

static sem_t go_on, done;

static void *record_and_free_later(void *stream)
{
    use_device(0);
    buffer x = take(32 * MIB, NULL);
    share(x, NULL, stream);
    sem_post(&done);
    sem_wait(&go_on);
    fake_cuda_clear_calls();
    assert_ok(vrk_free(x.pointer));
    assert_int_equal(fake_cuda_calls("cuEventRecord") + fake_cuda_calls("cuStreamWaitEvent") +
                         fake_cuda_calls("cuStreamGetId"),
                     0);
    return NULL;
}

TEST(a_free_does_not_join_a_capture_because_it_once_named_the_stream)
{
    start(GIB);
    warning_log warnings;
    gather_warnings(&warnings);
    CUstream a = new_stream();
    pthread_t thread;
    assert_int_equal(sem_init(&go_on, 0, 0) + sem_init(&done, 0, 0), 0);
    assert_int_equal(pthread_create(&thread, NULL, record_and_free_later, a), 0);
    sem_wait(&done);
    begin_capture(a);
    sem_post(&go_on);
    assert_int_equal(pthread_join(thread, NULL), 0);
    destroy_graph(end_capture(a));
    assert_int_equal(warnings.count, 1);
    assert_all_returns();
}

static void *capture_then_show(void *unused)
{
    use_device(0);
    CUstream own = new_stream(), other = new_stream();
    buffer input = take(32 * MIB, own);
    share(input, own, other);
    begin_capture(other);
    touch(input, other);
    assert_ok(vrk_free(input.pointer));
    churn(KIB, other);
    CUgraphExec graph = end_capture(other);
    assert_ok(vrk_empty_cache());
    assert_cu(cuGraphLaunch(graph, own));
    destroy_graph(graph);
    return unused;
}

TEST(a_capture_that_is_shown_later_keeps_what_was_freed_in_it)
{
    start(GIB);
    warning_log warnings;
    gather_warnings(&warnings);
    on_another_thread(capture_then_show, NULL);
    assert_all_returns();
}

TEST(releasing_a_device_waits_for_its_peers_work)
{
    start_on(machine(GIB), 1);
    CUstream remote = new_stream();
    use_device(0);
    assert_ok(vrk_enable_peer_access(0, 1));
    for (int is_freed = 0; is_freed < 2; is_freed++) {
        buffer x = take(32 * MIB, NULL);
        fake_cuda_work work = share(x, NULL, remote);
        assert_ok(vrk_free(is_freed ? x.pointer : NULL));
        assert_ok(vrk_release_device(0));
        assert_true(fake_cuda_is_finished(work));
        assert_ok(vrk_enable_peer_access(0, 1));
    }
}

static void *use_and_free(void *is_deferred)
{
    use_device(0);
    take(KIB, CU_STREAM_PER_THREAD);
    touch(handed_on, CU_STREAM_PER_THREAD);
    assert_ok((is_deferred ? vrk_free_deferred : vrk_free)(handed_on.pointer));
    return NULL;
}

TEST(a_per_thread_block_waits_for_the_thread_that_frees_it)
{
    start(GIB);
    for (int is_deferred = 0; is_deferred < 2; is_deferred++) {
        handed_on = take(32 * MIB, CU_STREAM_PER_THREAD);
        fake_cuda_finish_all();
        on_another_thread(use_and_free, is_deferred ? &handed_on : NULL);
        assert_ptr_not_equal(take(32 * MIB, CU_STREAM_PER_THREAD).pointer, handed_on.pointer);
    }
}

TEST(a_recorded_handle_that_comes_back_does_not_stand_for_the_old_work)
{
    start(GIB);
    CUstream own = new_stream();
    for (int is_named = 0; is_named < 2; is_named++) {
        CUstream other = new_stream();
        buffer x = take(32 * MIB, own);
        fake_cuda_work work = share(x, own, other);
        assert_cu(cuStreamDestroy(other));
        assert_ptr_equal(new_stream(), other);
        if (is_named) {
            take(KIB, other);
        }
        assert_ok(vrk_free(x.pointer));
        assert_ptr_not_equal(take(32 * MIB, own).pointer, x.pointer);
        assert_false(fake_cuda_is_finished(work));
    }
}

TEST(a_block_of_many_streams_waits_for_each)
{
    start(GIB);
    CUstream own = new_stream();
    CUstream others[40];
    buffer x = take(32 * MIB, own);
    for (size_t i = 0; i < 2 * VRK_COUNT(others); i++) {
        CUstream *other = &others[i % VRK_COUNT(others)];
        *other = i < VRK_COUNT(others) ? new_stream() : *other;
        share(x, own, *other);
    }
    fake_cuda_clear_calls();
    assert_ok(vrk_free(x.pointer));
    assert_int_equal(fake_cuda_calls("cuEventRecord"), VRK_COUNT(others));
    for (size_t i = 1; i < VRK_COUNT(others); i++) {
        fake_cuda_finish_stream(others[i]);
    }
    assert_ptr_not_equal(take(32 * MIB, own).pointer, x.pointer);
    fake_cuda_finish_stream(others[0]);
    assert_ptr_equal(take(32 * MIB, own).pointer, x.pointer);
}

static pthread_key_t late_key;

static void work_and_free_late(void *pointer)
{
    touch(handed_on, CU_STREAM_PER_THREAD);
    assert_ok(vrk_free(pointer));
}

static void *keep_until_the_end(void *unused)
{
    take_on_stream(CU_STREAM_PER_THREAD);
    fake_cuda_finish_all();
    pthread_setspecific(late_key, handed_on.pointer);
    return unused;
}

TEST(work_from_a_threads_last_destructor_is_respected)
{
    fake_cuda_config config = machine(GIB);
    config.thread_exit = FAKE_CUDA_EXIT_SAME_STREAM;
    start_on(config, 0);
    assert_int_equal(pthread_key_create(&late_key, work_and_free_late), 0);
    on_another_thread(keep_until_the_end, NULL);
    assert_ptr_not_equal(take(32 * MIB, NULL).pointer, handed_on.pointer);
}

int run_early_reuse_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_graphs_block_waits_for_both_its_streams),
        FIXED(a_new_stream_does_not_answer_for_the_one_that_was_captured),
        BOTH_MODES(a_seen_capture_keeps_a_block_of_any_stream_from_any_free),
        FIXED(a_block_born_beside_a_capture_stays_if_its_stream_joins),
        FIXED(or_if_a_stream_that_was_declared_does),
        BOTH_MODES(or_if_the_capturing_thread_frees_it),
        FIXED(a_deferred_free_that_misses_a_captures_end_respects_later_work),
        FIXED(a_free_does_not_join_a_capture_because_it_once_named_the_stream),
        FIXED(a_capture_that_is_shown_later_keeps_what_was_freed_in_it),
        BOTH_MODES(releasing_a_device_waits_for_its_peers_work),
        BOTH_MODES(a_per_thread_block_waits_for_the_thread_that_frees_it),
        BOTH_MODES(a_recorded_handle_that_comes_back_does_not_stand_for_the_old_work),
        FIXED(a_block_of_many_streams_waits_for_each),
        BOTH_MODES(work_from_a_threads_last_destructor_is_respected),
    };
    return run_isolated(tests);
}
