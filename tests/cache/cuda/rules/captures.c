/* Seeing a capture, and which of its own blocks a graph keeps. */
#include "cache/cuda/rules/scene.h"

#include <pthread.h>

static CUgraphExec graph_with_output(CUstream stream, vrk_memory_kind kind)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.kind = kind;
    begin_capture(stream);
    assert_ok(vrk_malloc_ex(&pointer, WHOLE, stream, &options));
    subject = as_buffer(pointer, WHOLE);
    touch(subject, stream);
    return end_capture(stream);
}

TEST(two_captures_at_once_each_keep_their_own_memory)
{
    begin_scene();
    open_capture(own);
    open_capture(other);
    churn(WHOLE, other);
    CUgraphExec first = end_capture(own), second = end_capture(other);
    destroy_graph(first);
    assert_graph_is_whole(second);
}

TEST(a_capture_that_reaches_a_second_device_forbids_synchronising_there)
{
    begin_scene();
    CUstream remote = stream_on_device(1);
    buffer far = take(KIB, remote);
    open_capture(own);
    order_after(remote, own);
    use_device(1);
    churn(KIB, remote);
    assert_status(vrk_free_sync(far.pointer), VRK_ERROR_CAPTURE);
    order_after(own, remote);
    use_device(0);
    destroy_graph(end_capture(own));
}

TEST(one_that_stays_on_its_device_forbids_nothing_elsewhere)
{
    begin_scene();
    buffer far = take(KIB, stream_on_device(1));
    open_capture(own);
    assert_ok(vrk_free_sync(far.pointer));
    destroy_graph(end_capture(own));
}

TEST(a_capture_that_cannot_be_asked_about_counts_as_open)
{
    begin_scene();
    take_idle();
    open_capture(other);
    touch(subject, other);
    fake_cuda_fail("cuStreamIsCapturing", 1, false, PASSING_ERROR);
    free_subject();
    assert_int_equal(fake_cuda_faults_fired(), 1);
    assert_graph_is_whole(end_capture(other));
}

TEST(a_capture_ends_with_its_context)
{
    begin_scene();
    take_idle();
    use_device(1);
    open_capture(new_stream());
    use_device(0);
    assert_cu(cuDevicePrimaryCtxReset(1));
    free_subject();
    assert_true(comes_back(subject, own));
}

TEST(a_capture_that_could_not_be_joined_is_joined_by_the_next_call)
{
    const char *const steps[] = {"cuStreamCreate", "cuStreamWaitEvent", "cuUserObjectCreate",
                                 "cuGraphRetainUserObject"};
    begin_scene();
    for (size_t i = 0; i < VRK_COUNT(steps); i++) {
        void *pointer;
        begin_capture(own);
        fake_cuda_fail(steps[i], 1, false, PASSING_ERROR);
        assert_status(vrk_malloc(&pointer, WHOLE, own), VRK_ERROR_DRIVER);
        churn(WHOLE, own);
        assert_graph_is_whole(end_capture(own));
        assert_all_returns();
        assert_int_equal(count_records(), 0);
    }
}

TEST(a_capture_that_was_only_half_joined_keeps_no_block)
{
    begin_scene();
    take_idle();
    void *pointer;
    begin_capture(other);
    fake_cuda_fail("cuUserObjectCreate", 1, false, PASSING_ERROR);
    assert_status(vrk_malloc(&pointer, WHOLE, other), VRK_ERROR_DRIVER);
    free_subject();
    destroy_graph(end_capture(other));
    assert_all_returns();
}

TEST(a_graph_with_no_memory_is_remembered_until_the_driver_reports_its_end)
{
    begin_scene();
    begin_capture(own);
    run_out(2 * GIB, own);
    CUgraphExec graph = end_capture(own);
    assert_all_returns();
    assert_int_equal(count_records(), 1);
    destroy_graph(graph);
    assert_all_returns();
    assert_int_equal(count_records(), 0);
}

TEST(a_graphs_output_that_is_freed_in_the_next_capture_stays_with_that)
{
    begin_scene();
    CUgraphExec first = graph_with_output(own, VRK_MEMORY_DEVICE);
    open_capture(own);
    touch(subject, own);
    free_subject();
    CUgraphExec second = end_capture(own);
    destroy_graph(first);
    assert_graph_is_whole(second);
}

TEST(so_does_one_that_is_recorded_in_it)
{
    begin_scene();
    CUgraphExec first = graph_with_output(own, VRK_MEMORY_DEVICE);
    begin_capture(own);
    assert_ok(vrk_record_stream(subject.pointer, own));
    touch(subject, own);
    CUgraphExec second = end_capture(own);
    free_subject();
    destroy_graph(first);
    assert_graph_is_whole(second);
}

TEST(scratch_that_is_recorded_on_its_own_stream_is_still_scratch)
{
    begin_scene();
    begin_capture(own);
    subject = take(WHOLE, own);
    assert_ok(vrk_record_stream(subject.pointer, own));
    free_subject();
    assert_true(comes_back(subject, own));
    end_capture(own);
}

TEST(scratch_of_two_branches_needs_no_proof_once_its_graph_is_gone)
{
    begin_scene();
    begin_capture(own);
    take_shared();
    order_after(own, other);
    free_subject();
    destroy_graph(end_capture(own));
    assert_true(comes_back(subject, third));
    assert_int_equal(context_proofs(), 0);
}

TEST(scratch_waits_for_a_stream_outside_the_capture)
{
    begin_scene();
    begin_capture(own);
    subject = as_buffer(allocate(WHOLE, own), WHOLE);
    assert_ok(vrk_record_stream(subject.pointer, other));
    touch(subject, other);
    free_subject();
    drop_graph(end_capture(own));
    assert_false(comes_back(subject, third));
}

TEST(a_pools_pinned_block_that_is_freed_in_a_capture_waits_for_earlier_work)
{
    begin_scene();
    use_new_pool();
    drop_graph(graph_with_output(own, VRK_MEMORY_PINNED));
    touch(subject, own);
    buffer earlier = subject;
    begin_capture(own);
    take_kind(KIB, own, VRK_MEMORY_PINNED);
    free_subject();
    drop_graph(end_capture(own));
    begin_capture(own);
    assert_false(comes_back_as(earlier, own, VRK_MEMORY_PINNED));
    end_capture(own);
}

TEST(a_pools_block_waits_for_work_from_before_on_a_branch)
{
    begin_scene();
    vrk_pool pool = use_new_pool();
    drop_graph(graph_with_output(own, VRK_MEMORY_DEVICE));
    touch(subject, other);
    open_capture(own);
    order_after(other, own);
    assert_ok(vrk_record_stream(subject.pointer, other));
    order_after(own, other);
    free_subject();
    drop_graph(end_capture(own));
    assert_ok(vrk_pool_release(pool));
    take(KIB, own);
    fake_cuda_finish_stream(own);
    assert_false(comes_back(subject, third));
}

TEST(a_capturing_stream_says_nothing_of_where_an_unordered_block_was_used)
{
    begin_scene();
    subject = take_unordered(WHOLE, own);
    begin_capture(other);
    assert_ok(vrk_free_on_stream(subject.pointer, other));
    drop_graph(end_capture(other));
    take(KIB, other);
    fake_cuda_finish_stream(other);
    assert_ptr_not_equal(take_unordered(WHOLE, third).pointer, subject.pointer);
}

TEST(a_block_whose_graph_is_gone_is_free_at_once)
{
    begin_scene();
    take_idle();
    begin_capture(own);
    assert_ok(vrk_record_stream(subject.pointer, own));
    destroy_graph(end_capture(own));
    take(KIB, own);
    buffer later = take(KIB, other);
    share(later, other, own);
    assert_ok(vrk_free_sync(subject.pointer));
    assert_int_equal(pending_blocks(), 0);
}

TEST(a_registered_stream_that_was_recorded_in_a_capture_gets_no_fence_there)
{
    begin_scene();
    take_idle();
    assert_ok(vrk_register_stream(other));
    churn(KIB, other);
    assert_ok(vrk_suspend_sync());
    begin_capture(other);
    assert_ok(vrk_record_stream(subject.pointer, other));
    touch(subject, other);
    free_subject();
    CUgraphExec graph = end_capture(other);
    assert_ok(vrk_resume_sync());
    assert_graph_is_whole(graph);
    assert_all_returns();
}

TEST(no_page_is_unmapped_during_a_capture)
{
    begin_scene();
    churn(WHOLE, own);
    take(KIB, own);
    assert_ok(vrk_free_sync(take(KIB, own).pointer));
    open_capture(other);
    assert_ok(vrk_empty_cache());
    assert_int_equal(fake_cuda_calls("cuMemUnmap"), 0);
    destroy_graph(end_capture(other));
    assert_ok(vrk_suspend_sync()); /* which would wait for ever if a lockout were miscounted */
}

static void expect_this_thread(const char *function, void *thread)
{
    (void)function;
    assert_true(pthread_equal(pthread_self(), *(pthread_t *)thread));
}

TEST(a_plain_free_asks_about_captures_on_its_own_thread)
{
    pthread_t self = pthread_self();
    begin_scene();
    open_capture(own);
    fake_cuda_set_call_hook(expect_this_thread, &self);
    churn(KIB, own);
    fake_cuda_set_call_hook(NULL, NULL);
    end_capture(own);
}

TEST(a_call_in_a_known_capture_asks_just_once_whether_that_is_open)
{
    begin_scene();
    open_capture(own);
    fake_cuda_clear_calls();
    take(KIB, own);
    /* The first two ask the call's own stream, on the fast path and on the slow. */
    assert_int_equal(fake_cuda_calls("cuStreamIsCapturing"), 3);
    end_capture(own);
}

static void free_elsewhere(void)
{
    elsewhere(free_subject);
}

TEST(a_free_does_not_queue_behind_a_call_that_is_joining_a_capture)
{
    begin_scene();
    take_idle();
    slow_all_frees();
    before_call("cuUserObjectCreate", 1, free_elsewhere);
    open_capture(other);
    assert_false(vrk_owns(subject.pointer));
    end_capture(other);
}

int run_capture_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(two_captures_at_once_each_keep_their_own_memory),
        FIXED(a_capture_that_reaches_a_second_device_forbids_synchronising_there),
        FIXED(one_that_stays_on_its_device_forbids_nothing_elsewhere),
        FIXED(a_capture_that_cannot_be_asked_about_counts_as_open),
        FIXED(a_capture_ends_with_its_context),
        FIXED(a_capture_that_could_not_be_joined_is_joined_by_the_next_call),
        FIXED(a_capture_that_was_only_half_joined_keeps_no_block),
        FIXED(a_graph_with_no_memory_is_remembered_until_the_driver_reports_its_end),
        FIXED(a_graphs_output_that_is_freed_in_the_next_capture_stays_with_that),
        FIXED(so_does_one_that_is_recorded_in_it),
        FIXED(scratch_that_is_recorded_on_its_own_stream_is_still_scratch),
        FIXED(scratch_of_two_branches_needs_no_proof_once_its_graph_is_gone),
        FIXED(scratch_waits_for_a_stream_outside_the_capture),
        FIXED(a_pools_pinned_block_that_is_freed_in_a_capture_waits_for_earlier_work),
        FIXED(a_pools_block_waits_for_work_from_before_on_a_branch),
        FIXED(a_capturing_stream_says_nothing_of_where_an_unordered_block_was_used),
        FIXED(a_block_whose_graph_is_gone_is_free_at_once),
        FIXED(a_registered_stream_that_was_recorded_in_a_capture_gets_no_fence_there),
        EXPANDABLE(no_page_is_unmapped_during_a_capture),
        FIXED(a_plain_free_asks_about_captures_on_its_own_thread),
        FIXED(a_call_in_a_known_capture_asks_just_once_whether_that_is_open),
        FIXED(a_free_does_not_queue_behind_a_call_that_is_joining_a_capture),
    };
    return run_isolated(tests);
}
