/* Which blocks of other streams a graph keeps, when they are freed during its capture. */
#include "cache/cuda/rules/scene.h"

static void name_own(void)
{
    take(KIB, own);
}

TEST(an_earlier_block_stays_with_the_graph_whichever_thread_frees_it)
{
    begin_scene();
    take_idle();
    open_capture(other);
    touch(subject, other);
    elsewhere(free_subject);
    elsewhere(name_own);
    assert_graph_is_whole(end_capture(other));
}

static void free_subject_deferred(void)
{
    assert_ok(vrk_free_deferred(subject.pointer));
}

TEST(so_does_a_new_one_if_a_stream_that_cannot_be_asked_was_declared)
{
    begin_scene();
    open_capture(other);
    elsewhere(take_idle);
    assert_ok(vrk_record_stream(subject.pointer, third));
    order_after(third, other);
    touch(subject, third);
    order_after(other, third);
    elsewhere(free_subject_deferred);
    elsewhere(name_own);
    assert_graph_is_whole(end_capture(other));
}

TEST(a_stream_that_is_seen_outside_a_later_capture_may_have_joined_an_earlier)
{
    begin_scene();
    open_capture(other);
    elsewhere(take_idle);
    order_after(own, other);
    touch(subject, own);
    order_after(other, own);
    elsewhere(free_subject);
    CUgraphExec graph = end_capture(other);
    open_capture(third);
    take(KIB, own);
    destroy_graph(end_capture(third));
    assert_graph_is_whole(graph);
}

TEST(a_block_that_outlives_the_capture_it_was_born_beside_is_not_the_graphs)
{
    begin_scene();
    open_capture(other);
    take_idle();
    end_capture(other);
    free_subject();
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
    take_idle();
    free_subject();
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
    free_subject_deferred();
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
    take_idle();
    assert_ok(vrk_record_stream(subject.pointer, remote));
    elsewhere(open_capture_on_device_1);
    free_in_remote_capture();
}

TEST(the_capturing_thread_may_have_given_its_graph_any_devices_block)
{
    begin_with_remote();
    take_idle();
    open_capture_on_device_1();
    free_in_remote_capture();
}

TEST(a_synchronous_free_leaves_the_block_with_a_capture_on_another_device)
{
    begin_with_remote();
    take_idle();
    open_capture_on_device_1();
    touch(subject, remote);
    assert_ok(vrk_free_sync(subject.pointer));
    assert_graph_is_whole(end_capture(remote));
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

int run_beside_capture_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(an_earlier_block_stays_with_the_graph_whichever_thread_frees_it),
        FIXED(so_does_a_new_one_if_a_stream_that_cannot_be_asked_was_declared),
        FIXED(a_stream_that_is_seen_outside_a_later_capture_may_have_joined_an_earlier),
        FIXED(a_block_that_outlives_the_capture_it_was_born_beside_is_not_the_graphs),
        FIXED(another_threads_capture_on_another_device_keeps_nothing),
        FIXED(but_for_pinned_memory),
        FIXED(and_for_blocks_that_were_declared_on_that_device),
        FIXED(the_capturing_thread_may_have_given_its_graph_any_devices_block),
        FIXED(a_synchronous_free_leaves_the_block_with_a_capture_on_another_device),
        FIXED(a_warm_loop_goes_on_reusing_its_memory_when_a_capture_begins),
        FIXED(so_does_a_loop_over_pinned_memory),
    };
    return run_isolated(tests);
}
