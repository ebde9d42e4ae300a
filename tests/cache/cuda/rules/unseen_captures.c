/* When a free may join a capture that no call has named, and what it does otherwise. */
#include "cache/cuda/rules/scene.h"

static struct circumstances {
    bool is_registered, suspends, main_suspends, names_stream;
    bool joins, warns;
} now;

static CUgraphExec unseen_graph;
static warning_log warnings;

static void free_in_unseen_capture(void)
{
    churn(KIB, third);
    assert_ok(now.names_stream ? vrk_record_stream(subject.pointer, other) : VRK_OK);
    assert_ok(now.suspends ? vrk_suspend_sync() : VRK_OK);
    begin_capture(other);
    touch(subject, other);
    fake_cuda_clear_calls();
    free_subject();
    assert_int_equal(fake_cuda_calls("cuUserObjectCreate"), now.joins);
    unseen_graph = end_capture(other);
    assert_ok(now.suspends ? vrk_resume_sync() : VRK_OK);
}

static void check_unseen_capture(struct circumstances chosen)
{
    now = chosen;
    begin_scene();
    gather_warnings(&warnings);
    take_shared();
    fake_cuda_finish_all();
    assert_ok(now.is_registered ? vrk_register_stream(other) : VRK_OK);
    assert_ok(now.main_suspends ? vrk_suspend_sync() : VRK_OK);
    elsewhere(free_in_unseen_capture);
    assert_ok(now.main_suspends ? vrk_resume_sync() : VRK_OK);
    assert_int_equal(warnings.count > 0, now.warns);
    if (now.is_registered) {
        assert_graph_is_whole(unseen_graph);
    }
    if (now.joins || !now.is_registered) {
        assert_all_returns();
        assert_int_equal(count_records(), 0);
    }
}

TEST(a_free_joins_a_registered_streams_capture_if_its_thread_alone_has_suspended)
{
    check_unseen_capture(
        (struct circumstances){.is_registered = true, .suspends = true, .joins = true});
}

TEST(or_if_it_has_suspended_and_was_the_last_to_name_the_stream)
{
    check_unseen_capture((struct circumstances){.is_registered = true,
                                                .suspends = true,
                                                .main_suspends = true,
                                                .names_stream = true,
                                                .joins = true});
}

TEST(it_keeps_out_if_another_thread_that_has_suspended_named_it_last)
{
    check_unseen_capture((struct circumstances){
        .is_registered = true, .suspends = true, .main_suspends = true, .warns = true});
}

TEST(or_if_nobody_has_suspended)
{
    check_unseen_capture((struct circumstances){.is_registered = true, .warns = true});
}

TEST(or_if_the_stream_is_not_registered)
{
    check_unseen_capture((struct circumstances){.suspends = true});
}

TEST(the_main_thread_keeps_out_too_once_another_has_called)
{
    begin_scene();
    keep_company();
    take_shared();
    gather_warnings(&warnings);
    free_in_unseen_capture();
}

static void free_in_capture_of_own_thread(void)
{
    take_idle();
    assert_ok(vrk_record_stream(subject.pointer, CU_STREAM_PER_THREAD));
    begin_capture(CU_STREAM_PER_THREAD);
    touch(subject, CU_STREAM_PER_THREAD);
    free_subject();
    assert_graph_is_whole(end_capture(CU_STREAM_PER_THREAD));
}

TEST(a_thread_always_has_its_per_thread_stream_to_itself)
{
    begin_scene();
    elsewhere(free_in_capture_of_own_thread);
    assert_all_returns();
}

static void free_and_miss_then_show(void)
{
    begin_capture(other);
    touch(subject, other);
    free_subject();
    take(4 * WHOLE, own);
    churn(KIB, other);
    take(KIB, own);
    assert_graph_is_whole(end_capture(other));
}

TEST(a_miss_does_not_let_go_of_a_block_whose_capture_may_yet_be_shown)
{
    begin_scene();
    take_shared();
    fake_cuda_finish_all();
    elsewhere(free_and_miss_then_show);
}

static void end_other_capture(void)
{
    drop_graph(end_capture(other));
}

static void begin_next_capture(void)
{
    end_other_capture();
    begin_capture(other);
}

static void begin_capture_that_a_free_may_not_join(void)
{
    begin_scene();
    gather_warnings(&warnings);
    keep_company();
    assert_ok(vrk_register_stream(other));
    take_shared();
    begin_capture(other);
}

static void check_capture_that_ends_meanwhile(void (*ending)(void))
{
    begin_capture_that_a_free_may_not_join();
    before_call("cuStreamGetCaptureInfo", 2, ending);
    free_subject();
    if (ending == begin_next_capture) {
        end_other_capture();
    }
    assert_ok(vrk_empty_cache());
    assert_int_equal(pending_blocks(), 0);
}

TEST(a_capture_that_ends_while_a_free_looks_at_it_keeps_nothing)
{
    check_capture_that_ends_meanwhile(end_other_capture);
}

TEST(even_if_another_follows_at_once)
{
    check_capture_that_ends_meanwhile(begin_next_capture);
}

TEST(one_that_cannot_be_asked_about_again_keeps_the_block)
{
    begin_capture_that_a_free_may_not_join();
    touch(subject, other);
    fake_cuda_fail("cuStreamGetCaptureInfo", 2, false, PASSING_ERROR);
    free_subject();
    assert_graph_is_whole(end_capture(other));
}

TEST(a_free_that_cannot_tell_whether_a_stream_is_capturing_fails)
{
    begin_scene();
    take_shared();
    begin_capture(other);
    touch(subject, other);
    fake_cuda_fail("cuStreamGetCaptureInfo", 1, false, PASSING_ERROR);
    assert_status(vrk_free(subject.pointer), VRK_ERROR_DRIVER);
    free_subject();
    assert_graph_is_whole(end_capture(other));
}

TEST(a_capture_that_has_failed_does_not_fail_a_free)
{
    CUgraph graph;
    begin_scene();
    take_shared();
    begin_capture(other);
    fake_cuda_invalidate_capture(other);
    free_subject();
    assert_int_equal(cuStreamEndCapture(other, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    assert_all_returns();
}

static void name_and_fail_to_join(void)
{
    void *pointer;
    fake_cuda_fail("cuUserObjectCreate", 1, false, PASSING_ERROR);
    assert_status(vrk_malloc(&pointer, KIB, other), VRK_ERROR_DRIVER);
}

TEST(a_suspected_capture_that_cannot_be_joined_keeps_a_registered_streams_block)
{
    begin_scene();
    gather_warnings(&warnings);
    assert_ok(vrk_register_stream(other));
    take_shared();
    assert_ok(vrk_suspend_sync());
    begin_capture(other);
    touch(subject, other);
    elsewhere(free_subject);
    name_and_fail_to_join();
    CUgraphExec graph = end_capture(other);
    assert_ok(vrk_resume_sync());
    assert_graph_is_whole(graph);
}

static void end_others_capture(void)
{
    drop_graph(end_capture(other));
}

static void capture_around_the_record(void)
{
    begin_capture(other);
    before_call("cuStreamIsCapturing", 1, end_others_capture);
}

/* No question can show such a capture, so only the failed query of the event does. */
TEST(a_fence_that_falls_in_another_threads_brief_capture_proves_nothing)
{
    fake_cuda_config config = machine(GIB);
    config.forgives_ended_captures = true;
    begin_scene_on(config);
    keep_company();
    take_shared();
    before_call("cuEventRecord", 1, capture_around_the_record);
    free_subject();
    assert_false(comes_back(subject, own));
    take(KIB, other);
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

int run_unseen_capture_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_free_joins_a_registered_streams_capture_if_its_thread_alone_has_suspended),
        FIXED(or_if_it_has_suspended_and_was_the_last_to_name_the_stream),
        FIXED(it_keeps_out_if_another_thread_that_has_suspended_named_it_last),
        FIXED(or_if_nobody_has_suspended),
        FIXED(or_if_the_stream_is_not_registered),
        FIXED(the_main_thread_keeps_out_too_once_another_has_called),
        FIXED(a_thread_always_has_its_per_thread_stream_to_itself),
        FIXED(a_miss_does_not_let_go_of_a_block_whose_capture_may_yet_be_shown),
        FIXED(a_capture_that_ends_while_a_free_looks_at_it_keeps_nothing),
        FIXED(even_if_another_follows_at_once),
        FIXED(one_that_cannot_be_asked_about_again_keeps_the_block),
        FIXED(a_free_that_cannot_tell_whether_a_stream_is_capturing_fails),
        FIXED(a_capture_that_has_failed_does_not_fail_a_free),
        FIXED(a_suspected_capture_that_cannot_be_joined_keeps_a_registered_streams_block),
        FIXED(a_fence_that_falls_in_another_threads_brief_capture_proves_nothing),
    };
    return run_isolated(tests);
}
