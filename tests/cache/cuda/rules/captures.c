/* Which blocks a graph keeps, and when a free may join a capture. */
#include "cache/cuda/rules/scene.h"

#include <pthread.h>

static void free_block(void)
{
    assert_ok(vrk_free(subject.pointer));
}

static void take_block(void)
{
    subject = take(WHOLE, own);
    fake_cuda_finish_stream(own);
}

static void name_own(void)
{
    take(KIB, own);
}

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

static void use_a_new_pool(void)
{
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, NULL));
    assert_ok(vrk_pool_use(pool));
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
    take_block();
    open_capture(other);
    touch(subject, other);
    fake_cuda_fail("cuStreamIsCapturing", 1, false, PASSING_ERROR);
    free_block();
    assert_int_equal(fake_cuda_faults_fired(), 1);
    assert_graph_is_whole(end_capture(other));
}

TEST(a_capture_ends_with_its_context)
{
    begin_scene();
    take_block();
    use_device(1);
    open_capture(new_stream());
    use_device(0);
    assert_cu(cuDevicePrimaryCtxReset(1));
    free_block();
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
    take_block();
    void *pointer;
    begin_capture(other);
    fake_cuda_fail("cuUserObjectCreate", 1, false, PASSING_ERROR);
    assert_status(vrk_malloc(&pointer, WHOLE, other), VRK_ERROR_DRIVER);
    free_block();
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
    free_block();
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
    free_block();
    destroy_graph(first);
    assert_graph_is_whole(second);
}

TEST(scratch_that_is_recorded_on_its_own_stream_is_still_scratch)
{
    begin_scene();
    begin_capture(own);
    subject = take(WHOLE, own);
    assert_ok(vrk_record_stream(subject.pointer, own));
    free_block();
    assert_true(comes_back(subject, own));
    end_capture(own);
}

TEST(scratch_of_two_branches_needs_no_proof_once_its_graph_is_gone)
{
    begin_scene();
    begin_capture(own);
    take_shared();
    order_after(own, other);
    free_block();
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
    free_block();
    drop_graph(end_capture(own));
    assert_false(comes_back(subject, third));
}

TEST(a_pools_pinned_block_that_is_freed_in_a_capture_waits_for_earlier_work)
{
    begin_scene();
    use_a_new_pool();
    drop_graph(graph_with_output(own, VRK_MEMORY_PINNED));
    touch(subject, own);
    buffer earlier = subject;
    begin_capture(own);
    take_kind(KIB, own, VRK_MEMORY_PINNED);
    free_block();
    drop_graph(end_capture(own));
    begin_capture(own);
    assert_false(comes_back_as(earlier, own, VRK_MEMORY_PINNED));
    end_capture(own);
}

TEST(a_pools_block_waits_for_work_from_before_on_a_branch)
{
    begin_scene();
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, NULL));
    assert_ok(vrk_pool_use(pool));
    drop_graph(graph_with_output(own, VRK_MEMORY_DEVICE));
    touch(subject, other);
    open_capture(own);
    order_after(other, own);
    assert_ok(vrk_record_stream(subject.pointer, other));
    order_after(own, other);
    free_block();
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
    take_block();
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
    take_block();
    assert_ok(vrk_register_stream(other));
    churn(KIB, other);
    assert_ok(vrk_suspend_sync());
    begin_capture(other);
    assert_ok(vrk_record_stream(subject.pointer, other));
    touch(subject, other);
    free_block();
    CUgraphExec graph = end_capture(other);
    assert_ok(vrk_resume_sync());
    assert_graph_is_whole(graph);
    assert_all_returns();
}

/* ---- Blocks that are freed beside a capture ---- */

TEST(an_earlier_block_stays_with_the_graph_whichever_thread_frees_it)
{
    begin_scene();
    take_block();
    open_capture(other);
    touch(subject, other);
    elsewhere(free_block);
    elsewhere(name_own);
    assert_graph_is_whole(end_capture(other));
}

static void free_block_deferred(void)
{
    assert_ok(vrk_free_deferred(subject.pointer));
}

TEST(so_does_a_new_one_if_a_stream_that_cannot_be_asked_was_declared)
{
    begin_scene();
    open_capture(other);
    elsewhere(take_block);
    assert_ok(vrk_record_stream(subject.pointer, third));
    order_after(third, other);
    touch(subject, third);
    order_after(other, third);
    elsewhere(free_block_deferred);
    elsewhere(name_own);
    assert_graph_is_whole(end_capture(other));
}

TEST(a_stream_that_is_seen_outside_a_later_capture_may_have_joined_an_earlier)
{
    begin_scene();
    open_capture(other);
    elsewhere(take_block);
    order_after(own, other);
    touch(subject, own);
    order_after(other, own);
    elsewhere(free_block);
    CUgraphExec graph = end_capture(other);
    open_capture(third);
    name_own();
    destroy_graph(end_capture(third));
    assert_graph_is_whole(graph);
}

TEST(a_block_that_outlives_the_capture_it_was_born_beside_is_not_the_graphs)
{
    begin_scene();
    open_capture(other);
    take_block();
    end_capture(other);
    free_block();
    assert_int_equal(pending_blocks(), 0);
}

static CUstream remote;

static void open_capture_on_device_1(void)
{
    use_device(1);
    open_capture(remote);
}

static void begin_with_remote(void)
{
    begin_scene();
    remote = stream_on_device(1);
    assert_ok(vrk_enable_peer_access(0, 1));
}

TEST(another_threads_capture_on_another_device_keeps_nothing)
{
    begin_with_remote();
    buffer earlier = take(WHOLE, own), shared = take(WHOLE, own);
    share(shared, own, other);
    elsewhere(open_capture_on_device_1);
    take_block();
    free_block();
    assert_ok(vrk_free(earlier.pointer));
    assert_int_equal(pending_blocks(), 0);
    assert_ok(vrk_free(shared.pointer));
    fake_cuda_finish_all();
    take(4 * WHOLE, own);
    assert_int_equal(pending_blocks(), 0);
}

static void free_in_remote_capture(void)
{
    touch(subject, remote);
    free_block_deferred();
    use_device(1);
    assert_graph_is_whole(end_capture(remote));
}

TEST(but_for_pinned_memory)
{
    begin_with_remote();
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    elsewhere(open_capture_on_device_1);
    free_in_remote_capture();
}

TEST(and_for_blocks_that_were_declared_on_that_device)
{
    begin_with_remote();
    take_block();
    assert_ok(vrk_record_stream(subject.pointer, remote));
    elsewhere(open_capture_on_device_1);
    free_in_remote_capture();
}

TEST(the_capturing_thread_may_have_given_its_graph_any_devices_block)
{
    begin_with_remote();
    take_block();
    open_capture_on_device_1();
    free_in_remote_capture();
}

/* ---- Captures that no call has named ---- */

static struct circumstances {
    bool is_registered, suspends, main_suspends, names_stream;
    bool joins, warns;
} now;

static CUgraphExec unseen_graph;

static void free_in_unseen_capture(void)
{
    churn(KIB, third);
    assert_ok(now.names_stream ? vrk_record_stream(subject.pointer, other) : VRK_OK);
    assert_ok(now.suspends ? vrk_suspend_sync() : VRK_OK);
    begin_capture(other);
    touch(subject, other);
    fake_cuda_clear_calls();
    free_block();
    assert_int_equal(fake_cuda_calls("cuUserObjectCreate"), now.joins);
    unseen_graph = end_capture(other);
    assert_ok(now.suspends ? vrk_resume_sync() : VRK_OK);
}

static void check_unseen_capture(struct circumstances chosen)
{
    warning_log warnings;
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
    warning_log warnings;
    gather_warnings(&warnings);
    free_in_unseen_capture();
}

static void free_in_capture_of_own_thread(void)
{
    take_block();
    assert_ok(vrk_record_stream(subject.pointer, CU_STREAM_PER_THREAD));
    begin_capture(CU_STREAM_PER_THREAD);
    touch(subject, CU_STREAM_PER_THREAD);
    free_block();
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
    free_block();
    take(4 * WHOLE, own);
    churn(KIB, other);
    name_own();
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

static void check_capture_that_ends_meanwhile(void (*ending)(void))
{
    warning_log warnings;
    begin_scene();
    gather_warnings(&warnings);
    keep_company();
    assert_ok(vrk_register_stream(other));
    take_shared();
    begin_capture(other);
    before_call("cuStreamGetCaptureInfo", 2, ending);
    free_block();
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
    warning_log warnings;
    begin_scene();
    gather_warnings(&warnings);
    keep_company();
    assert_ok(vrk_register_stream(other));
    take_shared();
    begin_capture(other);
    touch(subject, other);
    fake_cuda_fail("cuStreamGetCaptureInfo", 2, false, PASSING_ERROR);
    free_block();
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
    free_block();
    assert_graph_is_whole(end_capture(other));
}

TEST(a_capture_that_has_failed_does_not_fail_a_free)
{
    CUgraph graph;
    begin_scene();
    take_shared();
    begin_capture(other);
    fake_cuda_invalidate_capture(other);
    free_block();
    assert_int_equal(cuStreamEndCapture(other, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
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

TEST(a_synchronous_free_leaves_the_block_with_a_capture_on_another_device)
{
    begin_with_remote();
    take_block();
    open_capture_on_device_1();
    touch(subject, remote);
    assert_ok(vrk_free_sync(subject.pointer));
    assert_graph_is_whole(end_capture(remote));
}

static void open_third(void)
{
    open_capture(third);
}

TEST(a_warm_loop_goes_on_reusing_its_memory_when_a_capture_begins)
{
    begin_scene();
    churn(KIB, own);
    churn(KIB, own);
    elsewhere(open_third);
    for (int i = 0; i < 10; i++) {
        churn(KIB, own);
    }
    assert_in_range(pending_blocks(), 0, 1);
}

TEST(so_does_a_loop_over_pinned_memory)
{
    begin_scene();
    elsewhere(open_third);
    for (int i = 0; i < 10; i++) {
        assert_ok(vrk_free(take_kind(WHOLE, own, VRK_MEMORY_PINNED).pointer));
        fake_cuda_finish_stream(own);
    }
    assert_in_range(fake_cuda_count_live().host_allocations, 1, 3);
}

static void name_and_fail_to_join(void)
{
    void *pointer;
    fake_cuda_fail("cuUserObjectCreate", 1, false, PASSING_ERROR);
    assert_status(vrk_malloc(&pointer, KIB, other), VRK_ERROR_DRIVER);
}

TEST(a_suspected_capture_that_cannot_be_joined_keeps_a_registered_streams_block)
{
    warning_log warnings;
    begin_scene();
    gather_warnings(&warnings);
    assert_ok(vrk_register_stream(other));
    take_shared();
    assert_ok(vrk_suspend_sync());
    begin_capture(other);
    touch(subject, other);
    elsewhere(free_block);
    name_and_fail_to_join();
    CUgraphExec graph = end_capture(other);
    assert_ok(vrk_resume_sync());
    assert_graph_is_whole(graph);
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
        FIXED(an_earlier_block_stays_with_the_graph_whichever_thread_frees_it),
        FIXED(so_does_a_new_one_if_a_stream_that_cannot_be_asked_was_declared),
        FIXED(a_stream_that_is_seen_outside_a_later_capture_may_have_joined_an_earlier),
        FIXED(a_block_that_outlives_the_capture_it_was_born_beside_is_not_the_graphs),
        FIXED(another_threads_capture_on_another_device_keeps_nothing),
        FIXED(but_for_pinned_memory),
        FIXED(and_for_blocks_that_were_declared_on_that_device),
        FIXED(the_capturing_thread_may_have_given_its_graph_any_devices_block),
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
        EXPANDABLE(no_page_is_unmapped_during_a_capture),
        FIXED(a_synchronous_free_leaves_the_block_with_a_capture_on_another_device),
        FIXED(a_warm_loop_goes_on_reusing_its_memory_when_a_capture_begins),
        FIXED(so_does_a_loop_over_pinned_memory),
        FIXED(a_suspected_capture_that_cannot_be_joined_keeps_a_registered_streams_block),
        FIXED(a_plain_free_asks_about_captures_on_its_own_thread),
    };
    return run_isolated(tests);
}
