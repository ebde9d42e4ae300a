/* Declared uses, and borrowing a block whose last use was marked. */
#include "cache/cuda/rules/scene.h"

static size_t borrowings(void)
{
    return fake_cuda_calls("cuStreamWaitEvent");
}

static void free_and_count_afresh(void)
{
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_clear_calls();
}

TEST(declaring_a_blocks_own_stream_costs_no_event)
{
    begin_scene();
    subject = take(WHOLE, own);
    assert_ok(vrk_record_stream(take(KIB, own).pointer, other)); /* so that the next is warm */
    assert_ok(vrk_record_stream(subject.pointer, own));
    assert_ok(vrk_mark_last_use(subject.pointer, own));
    assert_ok(vrk_free(subject.pointer));
    assert_true(comes_back(subject, own));
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 0);
}

TEST(a_mark_in_a_capture_gives_the_block_to_the_graph)
{
    begin_scene();
    subject = take(WHOLE, own);
    begin_capture(other);
    touch(subject, other);
    assert_ok(vrk_mark_last_use(subject.pointer, other));
    CUgraphExec graph = end_capture(other);
    assert_ok(vrk_free(subject.pointer));
    assert_graph_is_whole(graph);
}

TEST(a_record_on_a_released_stream_makes_it_busy_again)
{
    begin_scene();
    take(KIB, other);
    assert_ok(vrk_release_stream(other));
    fake_cuda_finish_all();
    take_shared();
    assert_ok(vrk_free(subject.pointer));
    assert_false(comes_back(subject, own));
}

TEST(so_does_a_free_on_it)
{
    begin_scene();
    take(KIB, other);
    assert_ok(vrk_release_stream(other));
    fake_cuda_finish_all();
    subject = take(WHOLE, own);
    order_after(other, own);
    touch(subject, other);
    assert_ok(vrk_free_on_stream(subject.pointer, other));
    assert_false(comes_back(subject, own));
}

static void free_block(void)
{
    assert_ok(vrk_free(subject.pointer));
}

TEST(declaring_a_block_that_is_not_live_is_an_error)
{
    begin_scene();
    subject = take(WHOLE, own);
    take_kind(KIB, own, VRK_MEMORY_PINNED);
    before_call("cuEventRecord", 1, free_block);
    assert_status(vrk_mark_last_use(subject.pointer, other), VRK_ERROR_INVALID_POINTER);
    assert_contains(vrk_last_error(), "freed");
    assert_status(vrk_record_stream(subject.pointer, other), VRK_ERROR_INVALID_POINTER);
    assert_status(vrk_free_on_stream(subject.pointer, other), VRK_ERROR_INVALID_POINTER);
}

TEST(a_marked_block_gets_no_second_fence_at_its_free)
{
    begin_scene();
    take_marked(WHOLE);
    assert_ok(vrk_register_stream(other));
    assert_ok(vrk_free(subject.pointer));
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 2); /* one is order_after's */
}

TEST(a_block_whose_mark_has_been_seen_to_finish_is_free_at_once)
{
    begin_scene();
    take_marked(WHOLE);
    fake_cuda_finish_all();
    take(4 * WHOLE, own);
    assert_ok(vrk_free(subject.pointer));
    assert_int_equal(pending_blocks(), 0);
}

TEST(a_stream_is_not_held_up_for_a_block_that_would_not_serve)
{
    begin_scene();
    take_marked(WHOLE);
    free_and_count_afresh();
    take(2 * WHOLE, own);
    take(KIB, own);
    assert_int_equal(borrowings(), 0);
}

TEST(nor_for_one_that_has_an_unmarked_use_too)
{
    begin_scene();
    for (int is_marked_first = 0; is_marked_first < 2; is_marked_first++) {
        subject = take(WHOLE, own);
        assert_ok(vrk_record_stream(subject.pointer, is_marked_first ? other : third));
        share(subject, own, third);
        share(subject, own, other);
        assert_ok(vrk_mark_last_use(subject.pointer, other));
        free_and_count_afresh();
        assert_false(comes_back(subject, own));
        assert_int_equal(borrowings(), 0);
    }
}

TEST(a_block_with_two_marks_is_borrowed_from_both)
{
    begin_scene();
    take_marked(WHOLE);
    share(subject, own, third);
    assert_ok(vrk_mark_last_use(subject.pointer, third));
    free_and_count_afresh();
    assert_true(comes_back(subject, own));
    assert_int_equal(borrowings(), 2);
}

TEST(what_is_left_of_a_borrowed_block_is_not_idle)
{
    begin_scene();
    buffer small = take(KIB, third);
    take_marked(4 * WHOLE);
    assert_ok(vrk_free(subject.pointer));
    assert_ok(vrk_free_on_stream(small.pointer, own));
    fake_cuda_finish_stream(own);
    assert_ptr_equal(take(4 * MIB, own).pointer, subject.pointer);
    assert_ok(vrk_empty_cache());
    assert_false(fake_cuda_range_is_busy((CUdeviceptr)subject.pointer, subject.size));
}

TEST(a_block_that_could_not_be_borrowed_waits_for_its_mark)
{
    begin_scene();
    take_marked(WHOLE);
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_fail("cuStreamWaitEvent", 1, false, PASSING_ERROR);
    assert_false(comes_back(subject, own));
    fake_cuda_finish_stream(other);
    assert_true(comes_back(subject, own));
}

static void finish_and_poll(void)
{
    fake_cuda_finish_all();
    take(4 * WHOLE, third);
}

TEST(even_if_that_finished_during_the_attempt)
{
    begin_scene();
    take_marked(WHOLE);
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_fail("cuStreamWaitEvent", 1, false, PASSING_ERROR);
    before_call("cuStreamWaitEvent", 1, finish_and_poll);
    assert_true(comes_back(subject, own));
}

TEST(a_block_that_must_be_ready_for_any_stream_is_never_borrowed)
{
    begin_scene();
    subject = take_unordered(WHOLE, other);
    assert_ok(vrk_mark_last_use(subject.pointer, other));
    assert_ok(vrk_free_on_stream(subject.pointer, third));
    fake_cuda_finish_stream(third);
    assert_ptr_not_equal(take_unordered(WHOLE, own).pointer, subject.pointer);
}

TEST(a_mark_that_has_finished_is_not_borrowed_from_again)
{
    begin_scene();
    take_marked(WHOLE);
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
    take_shared();
    free_and_count_afresh();
    assert_false(comes_back(subject, own));
    assert_int_equal(borrowings(), 0);
}

TEST(a_pinned_block_comes_back_at_its_mark_whatever_was_queued_later)
{
    begin_scene();
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    share(subject, own, other);
    assert_ok(vrk_mark_last_use(subject.pointer, other));
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_finish_all();
    fake_cuda_stall(other);
    assert_true(comes_back_as(subject, own, VRK_MEMORY_PINNED));
}

TEST(blocks_of_many_streams_can_follow_one_another)
{
    begin_scene();
    CUstream users[20];
    for (size_t i = 0; i < VRK_COUNT(users); i++) {
        users[i] = new_stream();
    }
    for (int round = 0; round < 3; round++) {
        subject = take(WHOLE, own);
        for (size_t i = 0; i < VRK_COUNT(users); i++) {
            share(subject, own, users[round == 1 ? VRK_COUNT(users) - 1 - i : i]);
        }
        fake_cuda_clear_calls();
        assert_ok(vrk_free(subject.pointer));
        assert_int_equal(fake_cuda_calls("cuEventRecord"), VRK_COUNT(users));
        fake_cuda_finish_all();
    }
    assert_int_equal(vrk_max_memory_reserved(0), WHOLE);
}

TEST(a_mark_that_could_not_be_borrowed_keeps_its_place_before_later_uses)
{
    begin_scene();
    take_marked(WHOLE);
    buffer marked = subject;
    fake_cuda_stall(other);
    take_shared();
    assert_ok(vrk_free(marked.pointer));
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_fail("cuStreamWaitEvent", 1, false, PASSING_ERROR);
    assert_false(comes_back(marked, own));
    fake_cuda_finish_all();
    assert_true(comes_back(marked, own));
}

TEST(marks_that_have_finished_do_not_hide_a_later_one)
{
    begin_scene();
    for (int round = 0; round < 4; round++) {
        take_marked(WHOLE);
        buffer first = subject;
        take_marked(WHOLE);
        assert_ok(vrk_free(first.pointer));
        assert_ok(vrk_free(subject.pointer));
        fake_cuda_finish_all();
        take_shared();
        take_marked(WHOLE);
        assert_ok(vrk_free(subject.pointer));
        assert_true(comes_back(subject, own));
    }
}

static void record_on_other(void)
{
    share(subject, own, other);
}

TEST(a_threads_first_call_may_be_a_record)
{
    begin_scene();
    subject = take(WHOLE, own);
    elsewhere(record_on_other);
    free_block();
    assert_false(comes_back(subject, own));
}

TEST(a_borrowing_that_failed_does_not_make_the_free_look_later)
{
    begin_scene();
    buffer small = take(KIB, third);
    take_marked(WHOLE);
    free_block();
    assert_ok(vrk_free_on_stream(small.pointer, own));
    fake_cuda_finish_stream(own);
    fake_cuda_fail("cuStreamWaitEvent", 1, false, PASSING_ERROR);
    assert_false(comes_back(subject, own));
    fake_cuda_finish_stream(other);
    assert_true(comes_back(subject, third));
}

static void synchronize_context(void)
{
    assert_ok(vrk_free_sync(take(KIB, own).pointer));
}

static void synchronize_elsewhere(void)
{
    elsewhere(synchronize_context);
}

TEST(a_mark_that_is_proven_while_it_is_made_waits_for_nothing)
{
    begin_scene();
    subject = take(WHOLE, own);
    order_after(other, own);
    touch(subject, other);
    before_call("cuEventRecord", 1, synchronize_elsewhere);
    assert_ok(vrk_mark_last_use(subject.pointer, other));
    assert_consistent();
    free_subject();
    assert_int_equal(pending_blocks(), 0);
}

TEST(a_free_on_a_marked_stream_waits_for_its_work_since_the_mark)
{
    begin_scene();
    take_marked(WHOLE);
    fake_cuda_finish_all();
    touch(subject, other);
    assert_ok(vrk_free_on_stream(subject.pointer, other));
    assert_false(comes_back(subject, own));
}

TEST(a_mark_ends_the_promise_that_a_recorded_stream_will_last)
{
    begin_scene();
    take_shared();
    assert_ok(vrk_mark_last_use(subject.pointer, other));
    assert_cu(cuStreamDestroy(other));
    fake_cuda_clear_calls();
    free_subject();
    assert_int_equal(fake_cuda_calls("cuStreamIsCapturing"), 0);
}

static void miss_beside_the_borrower(void)
{
    assert_false(comes_back(subject, own));
}

static void miss_on_another_thread(void)
{
    elsewhere(miss_beside_the_borrower);
}

TEST(a_mark_that_one_thread_is_following_is_hidden_from_others)
{
    begin_scene();
    take_marked(WHOLE);
    free_subject();
    fake_cuda_clear_calls();
    before_call("cuStreamWaitEvent", 1, miss_on_another_thread);
    assert_true(comes_back(subject, own));
    assert_int_equal(fake_cuda_calls("cuStreamWaitEvent"), 1);
}

int run_mark_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(declaring_a_blocks_own_stream_costs_no_event),
        FIXED(a_mark_in_a_capture_gives_the_block_to_the_graph),
        FIXED(a_record_on_a_released_stream_makes_it_busy_again),
        FIXED(so_does_a_free_on_it),
        FIXED(declaring_a_block_that_is_not_live_is_an_error),
        FIXED(a_marked_block_gets_no_second_fence_at_its_free),
        FIXED(a_block_whose_mark_has_been_seen_to_finish_is_free_at_once),
        FIXED(a_stream_is_not_held_up_for_a_block_that_would_not_serve),
        FIXED(nor_for_one_that_has_an_unmarked_use_too),
        FIXED(a_block_with_two_marks_is_borrowed_from_both),
        EXPANDABLE(what_is_left_of_a_borrowed_block_is_not_idle),
        FIXED(a_block_that_could_not_be_borrowed_waits_for_its_mark),
        FIXED(even_if_that_finished_during_the_attempt),
        FIXED(a_block_that_must_be_ready_for_any_stream_is_never_borrowed),
        FIXED(a_mark_that_has_finished_is_not_borrowed_from_again),
        FIXED(a_pinned_block_comes_back_at_its_mark_whatever_was_queued_later),
        FIXED(blocks_of_many_streams_can_follow_one_another),
        FIXED(a_mark_that_could_not_be_borrowed_keeps_its_place_before_later_uses),
        FIXED(marks_that_have_finished_do_not_hide_a_later_one),
        FIXED(a_mark_that_is_proven_while_it_is_made_waits_for_nothing),
        FIXED(a_threads_first_call_may_be_a_record),
        FIXED(a_borrowing_that_failed_does_not_make_the_free_look_later),
        FIXED(a_free_on_a_marked_stream_waits_for_its_work_since_the_mark),
        FIXED(a_mark_ends_the_promise_that_a_recorded_stream_will_last),
        FIXED(a_mark_that_one_thread_is_following_is_hidden_from_others),
    };
    return run_isolated(tests);
}
