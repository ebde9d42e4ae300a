/* How long a call waits for what the driver cannot wait for: the end of a capture or a graph. */
#include "cache/cuda/rules/scene.h"

#include "api/process.h"
#include "cache/internal.h"

static void suspend(void)
{
    assert_ok(vrk_suspend_sync());
}

static void resume(void)
{
    assert_ok(vrk_resume_sync());
}

/* The last pause may pass the deadline by half a millisecond. */
static void assert_slept(int64_t milliseconds)
{
    assert_int_equal(time_asleep() / 1000, milliseconds);
}

static void assert_fails_after(int64_t milliseconds)
{
    stop_time();
    run_out(800 * MIB, own);
    assert_slept(milliseconds);
}

TEST(a_request_gives_another_threads_capture_half_a_second)
{
    begin_scene();
    churn(700 * MIB, other);
    elsewhere(open_third);
    assert_fails_after(500);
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
    assert_fails_after(500);
}

TEST(it_does_not_wait_for_its_own_threads_capture)
{
    begin_scene();
    churn(700 * MIB, other);
    open_third();
    assert_fails_after(0);
}

TEST(or_suspension)
{
    begin_scene();
    churn(700 * MIB, other);
    suspend();
    assert_fails_after(0);
}

TEST(or_for_any_if_nothing_is_cached)
{
    begin_scene();
    take(700 * MIB, other);
    elsewhere(suspend);
    assert_fails_after(0);
}

TEST(suspensions_nest)
{
    begin_scene();
    subject = take(KIB, own);
    suspend();
    suspend();
    resume();
    assert_status(vrk_free_sync(subject.pointer), VRK_ERROR_CAPTURE);
    resume();
    assert_ok(vrk_free_sync(subject.pointer));
    assert_status(vrk_resume_sync(), VRK_ERROR_INVALID_ARGUMENT);
}

static void suspend_elsewhere(void)
{
    elsewhere(suspend);
}

static void resume_elsewhere(void)
{
    elsewhere(resume);
}

/* Only a synchronisation frees this block. The last steps of a shortage take just free ones. */
static void leave_pending_during_a_suspension(size_t size)
{
    begin_scene();
    subject = take_unordered(size, other);
    suspend_elsewhere();
    free_subject();
    at_next_sleep(resume_elsewhere);
}

TEST(a_request_synchronises_as_soon_as_the_capture_is_over)
{
    leave_pending_during_a_suspension(700 * MIB);
    take(800 * MIB, own);
    assert_slept(0);
}

static void suspend_after_the_first(void)
{
    resume_elsewhere();
    before_call("cuMemFree", 1, suspend_elsewhere);
}

TEST(it_does_not_wait_for_a_second_capture)
{
    leave_pending_during_a_suspension(WHOLE);
    take(700 * MIB, third);
    churn(KIB, third);
    take(KIB, third);
    at_next_sleep(suspend_after_the_first);
    run_out(800 * MIB, own);
    assert_slept(0);
    resume_elsewhere();
}

/* ---- Graphs ---- */

static CUgraphExec graph;

static void keep_as_scratch(void)
{
    begin_capture(third);
    churn(700 * MIB, third);
    graph = end_capture(third);
}

static void keep_from_outside(void)
{
    subject = take(700 * MIB, other);
    fake_cuda_finish_all();
    open_third();
    free_subject();
    graph = end_capture(third);
}

static void end_graph(void)
{
    destroy_graph(graph);
}

static void assert_graphs_end_is_awaited(void)
{
    at_next_sleep(end_graph);
    churn(800 * MIB, own);
    assert_slept(0);
    assert_ok(vrk_empty_cache());
}

TEST(a_request_goes_on_as_soon_as_the_graph_that_holds_its_memory_has_gone)
{
    begin_scene();
    keep_as_scratch();
    assert_graphs_end_is_awaited();
}

TEST(or_the_graph_that_keeps_a_block)
{
    begin_scene();
    keep_from_outside();
    assert_graphs_end_is_awaited();
}

TEST(each_wait_for_a_graph_that_is_in_vain_halves_the_next)
{
    const int64_t milliseconds[] = {160, 80, 40, 20, 10, 5, 5};
    begin_scene();
    keep_as_scratch();
    for (size_t i = 0; i < VRK_COUNT(milliseconds); i++) {
        assert_fails_after(milliseconds[i]);
    }
}

TEST(one_that_is_rewarded_restores_it)
{
    begin_scene();
    keep_as_scratch();
    assert_fails_after(160);
    assert_graphs_end_is_awaited();
    keep_as_scratch();
    assert_fails_after(160);
}

TEST(a_shortage_with_no_graph_to_wait_for_does_not)
{
    begin_scene();
    keep_as_scratch();
    assert_fails_after(160);
    end_graph();
    subject = take(700 * MIB, own);
    assert_fails_after(0);
    free_subject();
    assert_ok(vrk_empty_cache());
    keep_as_scratch();
    assert_fails_after(80);
}

TEST(emptying_the_cache_gives_a_graph_a_moment_and_costs_requests_no_patience)
{
    begin_scene();
    keep_as_scratch();
    stop_time();
    assert_ok(vrk_empty_cache());
    assert_in_range(time_asleep(), 500, 1100);
    assert_fails_after(160);
}

static vrk_captures captures;

static void finish_asking(void)
{
    captures.is_asking = false;
}

TEST(the_captures_outlast_the_thread_that_asks_about_them)
{
    vrk_captures_init(&captures, NULL);
    captures.is_asking = true;
    at_next_sleep(finish_asking);
    vrk_captures_destroy(&captures);
    assert_false(captures.is_asking);
}

static void end_lockout(void)
{
    vrk_lockout_end(vrk_process_allocator());
}

TEST(a_suspension_sleeps_until_a_lockout_is_over)
{
    begin_scene();
    take(KIB, own);
    assert_true(vrk_lockout_begin(vrk_process_allocator(), 0));
    at_next_sleep(end_lockout);
    suspend();
    assert_int_equal(vrk_process_allocator()->captures.lockouts, 0);
}

static void drop_the_graph(void)
{
    drop_graph(graph);
}

TEST(a_block_that_a_graph_leaves_at_the_last_moment_has_its_stream_waited_for)
{
    begin_scene();
    configure("context_sync:False");
    assert_ok(vrk_register_stream(other));
    subject = take(WHOLE, other);
    open_third();
    free_subject();
    graph = end_capture(third);
    at_next_sleep(drop_the_graph);
    assert_ok(vrk_empty_cache());
    assert_int_equal(vrk_memory_reserved(0), 2 * MIB);
}

int run_patience_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_request_gives_another_threads_capture_half_a_second),
        FIXED(and_another_threads_suspension_once_its_own_is_over),
        FIXED(it_does_not_wait_for_its_own_threads_capture),
        FIXED(or_suspension),
        FIXED(or_for_any_if_nothing_is_cached),
        FIXED(suspensions_nest),
        FIXED(a_request_synchronises_as_soon_as_the_capture_is_over),
        FIXED(it_does_not_wait_for_a_second_capture),
        FIXED(a_request_goes_on_as_soon_as_the_graph_that_holds_its_memory_has_gone),
        FIXED(or_the_graph_that_keeps_a_block),
        FIXED(each_wait_for_a_graph_that_is_in_vain_halves_the_next),
        FIXED(one_that_is_rewarded_restores_it),
        FIXED(a_shortage_with_no_graph_to_wait_for_does_not),
        FIXED(emptying_the_cache_gives_a_graph_a_moment_and_costs_requests_no_patience),
        FIXED(the_captures_outlast_the_thread_that_asks_about_them),
        FIXED(a_suspension_sleeps_until_a_lockout_is_over),
        FIXED(a_block_that_a_graph_leaves_at_the_last_moment_has_its_stream_waited_for),
    };
    return run_isolated(tests);
}
