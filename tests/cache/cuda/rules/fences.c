/* Getting fences and reading them, when the driver fails or other calls come in between. */
#include "cache/order/fences.h"
#include "cache/cuda/rules/scene.h"

static void free_shared(void)
{
    take_shared();
    assert_ok(vrk_free(subject.pointer));
}

static void miss(void)
{
    take(2 * WHOLE, third);
}

TEST(an_event_that_cannot_be_read_proves_nothing_and_is_replaced)
{
    begin_scene();
    free_shared();
    fake_cuda_fail("cuEventQuery", 1, false, PASSING_ERROR);
    assert_false(comes_back(subject, own));
    assert_int_equal(fake_cuda_faults_fired(), 1);
    fake_cuda_clear_calls();
    take(KIB, other);
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 1);
    fake_cuda_finish_stream(other);
    assert_true(comes_back(subject, own));
}

TEST(the_events_after_it_still_count)
{
    begin_scene();
    buffer first = take(WHOLE, own), second = take(WHOLE, own);
    assert_ok(vrk_free_on_stream(first.pointer, other));
    assert_ok(vrk_free_on_stream(second.pointer, other));
    fake_cuda_finish_all();
    fake_cuda_fail("cuEventQuery", 1, false, PASSING_ERROR);
    miss();
    assert_int_equal(pending_blocks(), 0);
}

TEST(an_event_that_cannot_be_waited_for_proves_nothing)
{
    begin_scene();
    subject = take(700 * MIB, own);
    fake_cuda_work work = share(subject, own, other);
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_finish_stream(own);
    fake_cuda_fail("cuEventSynchronize", 1, true, PASSING_ERROR);
    take(700 * MIB, own);
    assert_true(fake_cuda_is_finished(work));
}

static void check_fault_in(const char *function)
{
    void *pointer;
    begin_scene();
    subject = take(700 * MIB, own);
    share(subject, own, other);
    assert_ok(vrk_free_deferred(subject.pointer));
    assert_ok(vrk_register_stream(other));
    fake_cuda_finish_stream(own);
    fake_cuda_fail(function, 1, false, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_status(vrk_malloc(&pointer, 700 * MIB, own), VRK_ERROR_DEVICE_FAULT);
}

TEST(a_fault_that_a_record_meets_fails_the_request)
{
    check_fault_in("cuEventRecord");
}

TEST(so_does_one_that_a_poll_meets)
{
    check_fault_in("cuEventQuery");
}

TEST(or_a_wait)
{
    check_fault_in("cuEventSynchronize");
}

TEST(a_fence_that_could_not_be_recorded_is_still_wanted)
{
    begin_scene();
    churn(KIB, other);
    take_shared();
    assert_ok(vrk_free_deferred(subject.pointer));
    fake_cuda_fail("cuEventRecord", 1, false, PASSING_ERROR);
    churn(KIB, other);
    assert_int_equal(fake_cuda_faults_fired(), 1);
    churn(KIB, other);
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

TEST(a_free_that_names_a_stream_gives_it_the_fence_that_it_wants)
{
    begin_scene();
    buffer small = take(KIB, other);
    take_shared();
    assert_ok(vrk_free_deferred(subject.pointer));
    slow_all_frees();
    assert_ok(vrk_free_on_stream(small.pointer, other));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

TEST(one_miss_reads_any_number_of_a_streams_fences)
{
    begin_scene();
    void *blocks[200];
    for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
        blocks[i] = take(KIB, own).pointer;
    }
    order_after(other, own);
    for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
        assert_ok(vrk_free_on_stream(blocks[i], other));
    }
    assert_in_range(fake_cuda_calls("cuEventQuery"), 1, 20);
    fake_cuda_finish_all();
    take(WHOLE, own);
    assert_int_equal(pending_blocks(), 0);
}

static void finish_and_miss(void)
{
    fake_cuda_finish_all();
    elsewhere(miss);
}

TEST(two_threads_may_poll_one_stream)
{
    begin_scene();
    free_shared();
    before_call("cuEventQuery", 1, finish_and_miss);
    assert_true(comes_back(subject, own));
    assert_int_equal(fake_cuda_calls("cuEventQuery"), 1);
}

static buffer second;

static void free_second(void)
{
    assert_ok(vrk_free(second.pointer));
}

static void free_second_elsewhere(void)
{
    elsewhere(free_second);
}

static void begin_overtaken_free(void)
{
    begin_scene();
    take_shared();
    second = subject;
    take_shared();
    before_call("cuEventRecord", 1, free_second_elsewhere);
}

TEST(a_free_that_another_overtakes_loses_neither_block)
{
    begin_overtaken_free();
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_finish_all();
    miss();
    assert_int_equal(pending_blocks(), 0);
}

static void free_second_and_prove(void)
{
    free_second_elsewhere();
    finish_and_miss();
}

TEST(nor_if_the_other_is_proven_first)
{
    begin_overtaken_free();
    before_call("cuEventRecord", 1, free_second_and_prove);
    assert_ok(vrk_free(subject.pointer));
    finish_and_miss();
    assert_int_equal(pending_blocks(), 0);
}

TEST(a_registered_stream_is_not_fenced_unasked_after_vrk_suspend_sync)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    take_shared();
    assert_ok(vrk_free_deferred(subject.pointer));
    assert_ok(vrk_suspend_sync());
    fake_cuda_finish_all();
    assert_false(comes_back(subject, own));
    assert_ok(vrk_resume_sync());
    assert_true(comes_back(subject, own));
}

TEST(nor_once_it_has_been_released)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    take_shared();
    buffer first = subject;
    take_shared();
    assert_ok(vrk_free_deferred(first.pointer));
    assert_ok(vrk_release_stream(other));
    assert_cu(cuStreamDestroy(other));
    assert_ok(vrk_free_deferred(subject.pointer));
    assert_ptr_not_equal(churn(WHOLE, own), subject.pointer);
    assert_all_returns();
}

TEST(nor_if_it_has_had_its_fence)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    buffer small = take(KIB, other);
    take_shared();
    assert_ok(vrk_free_deferred(subject.pointer));
    assert_ok(vrk_record_stream(small.pointer, other));
    fake_cuda_clear_calls();
    take(WHOLE, own);
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 0);
}

TEST(without_context_sync_no_event_covers_a_context)
{
    begin_scene();
    configure("context_sync:False");
    for (int i = 0; i < 8; i++) {
        assert_ok(vrk_free(take_unordered(WHOLE, own).pointer));
    }
    assert_int_equal(context_proofs(), 0);
}

static void check_fence_after_capture(CUstream stream)
{
    churn(KIB, stream);
    begin_capture(stream);
    subject = take(WHOLE, stream);
    destroy_graph(end_capture(stream));
    churn(KIB, stream);
    assert_ok(vrk_free_on_stream(subject.pointer, other));
    churn(KIB, stream);
    fake_cuda_finish_all();
    assert_true(comes_back(subject, third));
    assert_int_equal(context_proofs(), 0);
}

TEST(a_warm_call_on_a_stream_that_was_captured_answers_for_its_graphs_blocks)
{
    begin_scene();
    check_fence_after_capture(own);
}

TEST(on_the_per_thread_stream_too)
{
    begin_scene();
    /* Its key is its context's, so it says nothing of which stream is the older. */
    for (int i = 0; i < 20; i++) {
        CUcontext made;
        assert_cu(cuCtxCreate(&made, NULL, 0, 0));
    }
    other = new_stream();
    third = new_stream();
    check_fence_after_capture(CU_STREAM_PER_THREAD);
}

TEST(blocks_that_have_their_fence_are_no_reason_to_fence_the_context)
{
    begin_scene();
    fake_cuda_stall(other);
    for (int i = 0; i < 12; i++) {
        take_shared();
        assert_ok(vrk_free_deferred(subject.pointer));
        churn(KIB, other);
        free_shared();
    }
    assert_int_equal(context_proofs(), 0);
}

TEST(many_streams_that_each_keep_a_little_are)
{
    begin_scene();
    for (int i = 0; i < 40; i++) {
        subject = take(KIB, own);
        share(subject, own, new_stream());
        assert_ok(vrk_free_deferred(subject.pointer));
    }
    take(4 * MIB, own);
    assert_int_equal(fake_cuda_calls("cuCtxRecordEvent"), 1);
}

TEST(but_one_that_keeps_many_small_blocks_is_not)
{
    begin_scene();
    for (int i = 0; i < 40; i++) {
        subject = take(KIB, own);
        share(subject, own, other);
        assert_ok(vrk_free_deferred(subject.pointer));
    }
    for (int i = 0; i < 40; i++) {
        assert_ok(vrk_free(take_unordered(KIB, own).pointer));
    }
    take(4 * MIB, own);
    assert_int_equal(context_proofs(), 0);
}

TEST(nor_is_one_output_of_one_graph)
{
    begin_scene();
    take(8 * WHOLE, own);
    begin_capture(own);
    buffer small = take(KIB, own);
    subject = take(2 * WHOLE, own);
    destroy_graph(end_capture(own));
    assert_ok(vrk_free(small.pointer));
    assert_ok(vrk_free(subject.pointer));
    assert_int_equal(context_proofs(), 0);
}

static void free_a_graphs_output(size_t size)
{
    begin_capture(own);
    subject = take(size, own);
    destroy_graph(end_capture(own));
    assert_ok(vrk_free(subject.pointer));
}

TEST(nor_a_few_small_outputs_of_a_few)
{
    begin_scene();
    for (int i = 0; i < 4; i++) {
        free_a_graphs_output(KIB);
    }
    assert_int_equal(context_proofs(), 0);
}

static void fail_without_waiting(CUstream stream)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_NO_WAIT;
    assert_status(vrk_malloc_ex(&pointer, 900 * MIB, stream, &options), VRK_ERROR_OUT_OF_MEMORY);
}

TEST(a_request_that_cannot_wait_fences_the_streams_that_it_may)
{
    begin_scene();
    take(KIB, third);
    assert_ok(vrk_register_stream(other));
    churn(300 * MIB, other);
    churn(400 * MIB, own);
    fail_without_waiting(own);
    fail_without_waiting(own);
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 2);
    assert_int_equal(context_proofs(), 0);
}

TEST(and_the_context_just_once_for_the_rest)
{
    begin_scene();
    churn(300 * MIB, other);
    churn(400 * MIB, third);
    assert_cu(cuStreamDestroy(other));
    fail_without_waiting(own);
    fail_without_waiting(own);
    assert_int_equal(fake_cuda_calls("cuCtxRecordEvent"), 1);
}

TEST(one_that_cannot_wait_does_not_on_an_old_driver_either)
{
    void *pointer;
    fake_cuda_config config = machine(GIB);
    config.driver_version = 12000;
    begin_scene_on(config);
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_NO_WAIT;
    for (int i = 0; i < 8; i++) {
        assert_ok(vrk_malloc_ex(&pointer, WHOLE, own, &options));
        assert_ok(vrk_record_stream(pointer, new_stream()));
        assert_ok(vrk_free_deferred(pointer));
    }
    assert_int_equal(host_waits(), 0);
}

TEST(a_registered_stream_that_was_once_captured_is_still_fenced_unasked)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    take(KIB, other);
    assert_ok(vrk_suspend_sync());
    open_capture(other);
    end_capture(other);
    assert_ok(vrk_resume_sync());
    take_shared();
    assert_ok(vrk_free_deferred(subject.pointer));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

TEST(a_fence_that_is_only_welcome_fails_no_request)
{
    begin_scene();
    take_shared();
    assert_ok(vrk_free_deferred(subject.pointer));
    fake_cuda_fail("cuEventRecord", 1, true, PASSING_ERROR);
    churn(KIB, other);
    assert_true(fake_cuda_faults_fired() > 0);
}

TEST(a_mark_that_fails_leaves_no_fence_wanted)
{
    begin_scene();
    subject = take(KIB, own);
    fake_cuda_fail("cuEventRecord", 1, false, PASSING_ERROR);
    assert_status(vrk_mark_last_use(subject.pointer, other), VRK_ERROR_DRIVER);
    churn(KIB, other);
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 1);
}

TEST(a_fault_that_a_contexts_fence_meets_fails_the_request)
{
    void *pointer;
    begin_scene();
    for (int i = 0; i < 3; i++) {
        assert_ok(vrk_free_deferred(take_unordered(WHOLE, own).pointer));
    }
    fake_cuda_fail("cuCtxRecordEvent", 1, false, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_status(vrk_malloc(&pointer, WHOLE, own), VRK_ERROR_DEVICE_FAULT);
}

TEST(as_in_pytorch_every_request_polls)
{
    begin_scene();
    churn(KIB, own);
    take_shared();
    churn(KIB, own);
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_finish_all();
    churn(KIB, own);
    assert_int_equal(pending_blocks(), 0);
}

TEST(one_miss_fences_only_so_many_registered_streams)
{
    begin_scene();
    subject = take(MIB, own);
    for (int i = 0; i < 100; i++) {
        CUstream user = new_stream();
        assert_ok(vrk_register_stream(user));
        assert_ok(vrk_record_stream(subject.pointer, user));
    }
    assert_ok(vrk_free_deferred(subject.pointer));
    take(KIB, third);
    assert_in_range(fake_cuda_calls("cuEventRecord"), 1, 50);
}

TEST(a_streams_fence_covers_the_blocks_of_the_graphs_that_it_captured)
{
    begin_scene();
    fake_cuda_stall(own);
    for (int i = 0; i < 8; i++) {
        churn(KIB, own);
        begin_capture(own);
        subject = take(WHOLE, own);
        drop_graph(end_capture(own));
        assert_ok(vrk_free_on_stream(subject.pointer, other));
    }
    assert_int_equal(context_proofs(), 0);
}

TEST(a_fault_in_the_poll_of_a_64th_fence_is_reported)
{
    begin_scene();
    subject = take(KIB, own);
    for (int i = 0; i < 63; i++) {
        assert_ok(vrk_mark_last_use(subject.pointer, other));
    }
    fake_cuda_fail("cuEventQuery", 1, true, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_status(vrk_mark_last_use(subject.pointer, other), VRK_ERROR_DEVICE_FAULT);
}

TEST(a_poll_goes_on_when_another_thread_has_retired_the_other_fences)
{
    begin_scene();
    free_shared();
    assert_ok(vrk_free_on_stream(take(KIB, own).pointer, third));
    before_call("cuEventQuery", 1, finish_and_miss);
    take(4 * WHOLE, own);
    assert_int_equal(pending_blocks(), 0);
}

TEST(a_registered_stream_answers_for_its_graphs_output_and_leaves_no_record)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    churn(KIB, own);
    assert_ok(vrk_suspend_sync());
    begin_capture(own);
    subject = take(WHOLE, own);
    destroy_graph(end_capture(own));
    assert_ok(vrk_resume_sync());
    assert_ok(vrk_free_on_stream(subject.pointer, other));
    assert_all_returns();
    assert_int_equal(context_proofs() + count_records(), 0);
}

TEST(each_fence_on_the_context_starts_the_count_of_missed_captures_afresh)
{
    begin_scene();
    for (int i = 0; i < 60; i++) {
        free_a_graphs_output(KIB);
    }
    assert_in_range(context_proofs(), 1, 4);
}

TEST(a_lone_stream_that_cannot_wait_fences_only_itself)
{
    begin_scene();
    churn(400 * MIB, own);
    fail_without_waiting(own);
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 1);
    assert_int_equal(context_proofs(), 0);
}

TEST(the_free_of_an_ordinary_block_never_fences_the_context)
{
    begin_scene();
    take_shared();
    share(subject, own, third);
    for (int i = 0; i < 3; i++) {
        assert_ok(vrk_free_deferred(take_unordered(WHOLE, own).pointer));
    }
    assert_ok(vrk_free(subject.pointer));
    assert_int_equal(context_proofs(), 0);
}

TEST(a_stream_that_is_first_named_after_its_capture_answers_only_if_it_is_asked)
{
    begin_scene();
    open_capture(own);
    end_capture(own);
    take(WHOLE, own);
    fake_cuda_clear_calls();
    open_capture(other);
    end_capture(other);
    fake_cuda_clear_calls();
    assert_ok(vrk_record_stream(take(KIB, own).pointer, other));
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 0);
}

TEST(another_streams_fences_do_not_start_the_count_of_missed_captures_afresh)
{
    begin_scene();
    for (int i = 0; i < 20; i++) {
        free_a_graphs_output(KIB);
        subject = take(KIB, third);
        share(subject, third, other);
        assert_ok(vrk_free_deferred(subject.pointer));
        churn(KIB, other);
    }
    assert_int_equal(context_proofs(), 1);
}

TEST(graphs_get_a_fence_on_the_context_once_32_mib_are_stranded)
{
    begin_scene();
    free_a_graphs_output(18 * MIB);
    assert_int_equal(context_proofs(), 0);
    free_a_graphs_output(12 * MIB); /* and its capture counts for 2 MiB */
    assert_int_equal(context_proofs(), 1);
}

TEST(but_only_at_the_free_of_a_graphs_block)
{
    begin_scene();
    free_a_graphs_output(WHOLE);
    open_capture(own);
    end_capture(own);
    assert_ok(vrk_free(take_unordered(KIB, own).pointer));
    assert_int_equal(context_proofs(), 0);
}

TEST(many_streams_that_the_free_has_fenced_are_no_reason_to_fence_the_context)
{
    begin_scene();
    subject = take(KIB, own);
    for (int i = 0; i < 40; i++) {
        share(subject, own, new_stream());
    }
    assert_ok(vrk_free(subject.pointer));
    take(4 * MIB, own);
    assert_int_equal(context_proofs(), 0);
}

static void open_and_end_a_capture(void)
{
    fake_cuda_exempt_thread(true);
    open_capture(third);
    end_capture(third);
}

static void capture_elsewhere(void)
{
    elsewhere(open_and_end_a_capture);
}

TEST(a_capture_that_came_and_went_while_a_fence_failed_does_not_keep_the_block)
{
    begin_scene();
    take_shared();
    fake_cuda_fail("cuEventRecord", 1, false, PASSING_ERROR);
    before_call("cuEventRecord", 1, capture_elsewhere);
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

TEST(blocks_that_a_synchronisation_has_freed_are_no_reason_to_fence_the_context)
{
    begin_scene();
    for (int i = 0; i < 3; i++) {
        assert_ok(vrk_free_deferred(take_unordered(WHOLE, own).pointer));
        assert_ok(vrk_free_sync(take(KIB, own).pointer));
    }
    take(2 * WHOLE, own);
    assert_int_equal(fake_cuda_calls("cuCtxRecordEvent"), 0);
}

/* Collecting garbage records a fence on the stream, and waits for it. */
static void fail_to_wait_for(CUstream stream)
{
    configure("garbage_collection_threshold:0.01");
    fake_cuda_fail("cuEventSynchronize", 1, false, PASSING_ERROR);
    take(2 * WHOLE, stream);
    assert_int_equal(fake_cuda_faults_fired(), 1);
    configure("garbage_collection_threshold:0.99");
}

TEST(a_fence_that_could_not_be_waited_for_hides_no_earlier_one)
{
    begin_scene();
    take_shared();
    free_subject();
    fail_to_wait_for(other);
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

TEST(nor_keeps_a_poll_going_when_it_ends_a_batch)
{
    begin_scene();
    for (int i = 1; i < VRK_FENCE_BATCH; i++) {
        subject = take(KIB, own);
        share(subject, own, other);
        free_subject();
    }
    fail_to_wait_for(other);
    fake_cuda_finish_all();
    take(WHOLE, own);
    assert_int_equal(pending_blocks(), 0);
}

/* A warm request records an event only if the stream wants one. */
static size_t fences_at_warm_call(CUstream stream)
{
    fake_cuda_clear_calls();
    churn(KIB, stream);
    return fake_cuda_calls("cuEventRecord");
}

TEST(even_a_warm_call_replaces_an_event_that_could_not_be_read)
{
    begin_scene();
    take(KIB, other);
    free_shared();
    assert_int_equal(fences_at_warm_call(other), 0);
    fake_cuda_fail("cuEventQuery", 1, false, PASSING_ERROR);
    miss();
    assert_int_equal(fences_at_warm_call(other), 1);
}

/* A thread's second request opens the stream's fast path. */
static void churn_on_other(void)
{
    churn(KIB, other);
    churn(KIB, other);
}

static void churn_elsewhere(void)
{
    elsewhere(churn_on_other);
}

TEST(a_fence_that_failed_is_still_wanted_if_another_thread_used_the_stream_meanwhile)
{
    begin_scene();
    take(KIB, other);
    take_shared();
    assert_ok(vrk_free_deferred(subject.pointer));
    fake_cuda_fail("cuEventRecord", 1, false, PASSING_ERROR);
    before_call("cuEventRecord", 1, churn_elsewhere);
    churn(KIB, other);
    assert_int_equal(fake_cuda_faults_fired(), 1);
    assert_int_equal(fences_at_warm_call(other), 1);
}

TEST(a_fence_that_a_synchronisation_has_overtaken_is_not_read)
{
    begin_scene();
    free_shared();
    assert_ok(vrk_free_sync(take(KIB, own).pointer));
    free_shared();
    assert_ok(vrk_free_sync(take(KIB, own).pointer));
    fake_cuda_clear_calls();
    miss();
    assert_int_equal(fake_cuda_calls("cuEventQuery"), 0);
}

TEST(one_fence_on_the_context_covers_all_the_streams_that_wait)
{
    begin_scene();
    for (int i = 0; i < 40; i++) {
        subject = take(KIB, own);
        share(subject, own, new_stream());
        assert_ok(vrk_free_deferred(subject.pointer));
    }
    take(WHOLE / 2, own);
    take(WHOLE / 2, own);
    assert_int_equal(pending_blocks(), 40);
    assert_int_equal(fake_cuda_calls("cuCtxRecordEvent"), 1);
}

TEST(a_request_that_cannot_wait_asks_the_streams_that_it_cannot_fence)
{
    begin_scene();
    configure("context_sync:False");
    take(KIB, other);
    churn(300 * MIB, other);
    assert_int_equal(fences_at_warm_call(other), 0);
    fail_without_waiting(own);
    assert_int_equal(fences_at_warm_call(other), 1);
}

TEST(and_reports_a_fault_that_its_fence_meets)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_NO_WAIT;
    begin_scene();
    churn(400 * MIB, own);
    fake_cuda_fail("cuEventRecord", 1, false, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_status(vrk_malloc_ex(&pointer, 900 * MIB, own, &options), VRK_ERROR_DEVICE_FAULT);
}

int run_fence_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(an_event_that_cannot_be_read_proves_nothing_and_is_replaced),
        FIXED(the_events_after_it_still_count),
        FIXED(an_event_that_cannot_be_waited_for_proves_nothing),
        FIXED(a_fault_that_a_record_meets_fails_the_request),
        FIXED(so_does_one_that_a_poll_meets),
        FIXED(or_a_wait),
        FIXED(a_fence_that_could_not_be_recorded_is_still_wanted),
        FIXED(a_free_that_names_a_stream_gives_it_the_fence_that_it_wants),
        FIXED(one_miss_reads_any_number_of_a_streams_fences),
        FIXED(two_threads_may_poll_one_stream),
        FIXED(a_free_that_another_overtakes_loses_neither_block),
        FIXED(nor_if_the_other_is_proven_first),
        FIXED(a_registered_stream_is_not_fenced_unasked_after_vrk_suspend_sync),
        FIXED(nor_once_it_has_been_released),
        FIXED(nor_if_it_has_had_its_fence),
        FIXED(without_context_sync_no_event_covers_a_context),
        FIXED(a_warm_call_on_a_stream_that_was_captured_answers_for_its_graphs_blocks),
        FIXED(on_the_per_thread_stream_too),
        FIXED(blocks_that_have_their_fence_are_no_reason_to_fence_the_context),
        FIXED(many_streams_that_each_keep_a_little_are),
        FIXED(but_one_that_keeps_many_small_blocks_is_not),
        FIXED(nor_is_one_output_of_one_graph),
        FIXED(nor_a_few_small_outputs_of_a_few),
        FIXED(a_request_that_cannot_wait_fences_the_streams_that_it_may),
        FIXED(and_the_context_just_once_for_the_rest),
        FIXED(one_that_cannot_wait_does_not_on_an_old_driver_either),
        FIXED(a_registered_stream_that_was_once_captured_is_still_fenced_unasked),
        FIXED(a_fence_that_is_only_welcome_fails_no_request),
        FIXED(a_mark_that_fails_leaves_no_fence_wanted),
        FIXED(a_fault_that_a_contexts_fence_meets_fails_the_request),
        CASE_WITH(as_in_pytorch_every_request_polls, "", "compat:pytorch"),
        FIXED(one_miss_fences_only_so_many_registered_streams),
        FIXED(a_streams_fence_covers_the_blocks_of_the_graphs_that_it_captured),
        FIXED(a_fault_in_the_poll_of_a_64th_fence_is_reported),
        FIXED(a_poll_goes_on_when_another_thread_has_retired_the_other_fences),
        FIXED(a_registered_stream_answers_for_its_graphs_output_and_leaves_no_record),
        FIXED(each_fence_on_the_context_starts_the_count_of_missed_captures_afresh),
        FIXED(a_lone_stream_that_cannot_wait_fences_only_itself),
        FIXED(the_free_of_an_ordinary_block_never_fences_the_context),
        FIXED(a_stream_that_is_first_named_after_its_capture_answers_only_if_it_is_asked),
        FIXED(another_streams_fences_do_not_start_the_count_of_missed_captures_afresh),
        FIXED(graphs_get_a_fence_on_the_context_once_32_mib_are_stranded),
        FIXED(but_only_at_the_free_of_a_graphs_block),
        FIXED(many_streams_that_the_free_has_fenced_are_no_reason_to_fence_the_context),
        FIXED(a_capture_that_came_and_went_while_a_fence_failed_does_not_keep_the_block),
        FIXED(blocks_that_a_synchronisation_has_freed_are_no_reason_to_fence_the_context),
        FIXED(a_fence_that_could_not_be_waited_for_hides_no_earlier_one),
        FIXED(nor_keeps_a_poll_going_when_it_ends_a_batch),
        FIXED(even_a_warm_call_replaces_an_event_that_could_not_be_read),
        FIXED(a_fence_that_failed_is_still_wanted_if_another_thread_used_the_stream_meanwhile),
        FIXED(a_fence_that_a_synchronisation_has_overtaken_is_not_read),
        FIXED(one_fence_on_the_context_covers_all_the_streams_that_wait),
        FIXED(a_request_that_cannot_wait_asks_the_streams_that_it_cannot_fence),
        FIXED(and_reports_a_fault_that_its_fence_meets),
    };
    return run_isolated(tests);
}
