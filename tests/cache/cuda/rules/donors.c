/* Which idle memory passes to another stream, or back to the driver. */
#include "cache/cuda/rules/scene.h"

#include <vramkeep/serving.h>

static buffer leave_idle(size_t size, CUstream stream)
{
    buffer idle = take(size, stream);
    assert_ok(vrk_free_sync(idle.pointer));
    return idle;
}

static vrk_pool use_a_new_pool(void)
{
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, NULL));
    assert_ok(vrk_pool_use(pool));
    return pool;
}

TEST(an_open_pool_keeps_its_idle_memory_however_the_cache_swells)
{
    begin_scene();
    use_a_new_pool();
    for (int i = 0; i < 8; i++) {
        leave_idle(WHOLE, new_stream());
    }
    assert_int_equal(vrk_memory_reserved(0), 8 * WHOLE);
}

TEST(a_live_stream_keeps_its_range)
{
    begin_scene();
    assert_false(comes_back(leave_idle(WHOLE, own), other));
}

TEST(a_live_stream_keeps_a_segment_that_is_over_a_quarter_too_large)
{
    begin_scene();
    subject = leave_idle(40 * MIB, own);
    assert_ptr_not_equal(take(30 * MIB, other).pointer, subject.pointer);
    assert_ptr_equal(take(32 * MIB, other).pointer, subject.pointer);
}

TEST(a_released_one_gives_it_to_anything_but_a_graph)
{
    begin_scene();
    subject = leave_idle(4 * WHOLE, own);
    assert_ok(vrk_release_stream(own));
    begin_capture(other);
    assert_ptr_not_equal(take(WHOLE, other).pointer, subject.pointer);
    end_capture(other);
    assert_ptr_equal(take(WHOLE, third).pointer, subject.pointer);
}

TEST(a_segment_that_may_not_be_split_goes_to_no_small_request)
{
    begin_scene();
    configure("max_split_size_mb:64");
    subject = leave_idle(4 * WHOLE, own);
    assert_ok(vrk_release_stream(own));
    assert_ptr_not_equal(take(WHOLE, third).pointer, subject.pointer);
}

TEST(the_best_fit_of_all_donors_is_taken)
{
    begin_scene();
    for (int is_first = 0; is_first < 2; is_first++) {
        buffer first = take(is_first ? WHOLE : WHOLE + 4 * MIB, own);
        buffer second = take(is_first ? WHOLE + 4 * MIB : WHOLE, other);
        assert_ok(vrk_free(first.pointer));
        assert_ok(vrk_free_sync(second.pointer));
        assert_ptr_equal(churn(WHOLE, third), is_first ? first.pointer : second.pointer);
        assert_all_returns();
    }
}

TEST(a_paused_pool_gives_no_addresses_away)
{
    begin_scene();
    vrk_pool pool = use_a_new_pool();
    subject = take(WHOLE, own);
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    assert_ok(vrk_release_stream(own));
    assert_ok(vrk_pool_pause(pool, 0));
    assert_ok(vrk_free(subject.pointer));
    assert_false(comes_back(subject, other));
    assert_ok(vrk_pool_resume(pool));
}

TEST(a_resizable_blocks_range_goes_to_no_other)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    begin_scene();
    options.max_size = 2 * WHOLE;
    assert_ok(vrk_malloc_ex(&pointer, WHOLE, own, &options));
    assert_ok(vrk_release_stream(own));
    assert_ok(vrk_free_deferred(pointer));
    fake_cuda_finish_all();
    options.max_size = 16 * WHOLE;
    assert_ok(vrk_malloc_ex(&pointer, WHOLE, other, &options));
    assert_ok(vrk_resize(pointer, 16 * WHOLE));
}

TEST(releasing_a_device_leaves_other_contexts_their_pinned_memory)
{
    begin_scene();
    CUstream remote = stream_on_device(1);
    take_kind(KIB, own, VRK_MEMORY_PINNED);
    assert_ok(vrk_free_sync(take_kind(WHOLE, remote, VRK_MEMORY_PINNED).pointer));
    assert_ok(vrk_release_device(0));
    assert_int_equal(fake_cuda_count_live().host_allocations, 1);
}

TEST(a_trim_that_has_met_its_target_releases_only_what_is_paused)
{
    begin_scene();
    vrk_pool pool = use_a_new_pool();
    take(WHOLE, own);
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    assert_ok(vrk_pool_pause(pool, 0));
    leave_idle(WHOLE, own);
    size_t reserved = vrk_memory_reserved(0);
    assert_ok(vrk_trim(0, reserved));
    assert_int_equal(vrk_memory_reserved(0), reserved);
}

TEST(a_paused_pools_free_addresses_do_not_count_towards_a_trim)
{
    begin_scene();
    vrk_pool pool = use_a_new_pool();
    subject = take(4 * WHOLE, own);
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    assert_ok(vrk_pool_pause(pool, 0));
    assert_ok(vrk_free(subject.pointer));
    leave_idle(WHOLE, other);
    subject = take(WHOLE, third);
    assert_ok(vrk_free_on_stream(subject.pointer, other)); /* a fence that could be waited for */
    fake_cuda_clear_calls();
    assert_ok(vrk_trim(0, WHOLE));
    assert_int_equal(vrk_memory_reserved(0), WHOLE);
    assert_int_equal(host_waits(), 0);
}

TEST(an_unmapping_that_failed_is_tried_again_but_not_during_a_capture)
{
    warning_log warnings;
    begin_scene();
    gather_warnings(&warnings);
    leave_idle(4 * MIB, own);
    fake_cuda_fail("cuMemUnmap", 1, true, PASSING_ERROR);
    vrk_empty_cache();
    fake_cuda_clear_faults();
    open_capture(other);
    fake_cuda_clear_calls();
    assert_ok(vrk_empty_cache());
    assert_int_equal(fake_cuda_calls("cuMemUnmap"), 0);
    destroy_graph(end_capture(other));
    assert_all_returns();
}

static void want_subject(void)
{
    assert_false(comes_back(subject, third));
}

static void want_subject_elsewhere(void)
{
    elsewhere(want_subject);
}

TEST(a_stream_that_is_in_the_middle_of_a_request_gives_nothing_away)
{
    begin_scene();
    subject = leave_idle(WHOLE, own);
    buffer small = take(KIB, own);
    share(small, own, other);
    assert_ok(vrk_free(small.pointer));
    before_call("cuEventQuery", 1, want_subject_elsewhere);
    take(2 * WHOLE, own);
}

TEST(a_stream_that_does_not_answer_is_left_alone_until_the_cache_swells)
{
    begin_scene();
    churn(WHOLE, own);
    take(WHOLE, other);
    take(WHOLE, third);
    assert_int_equal(context_proofs(), 0);
}

static void swell(void)
{
    churn(WHOLE, own);
    for (size_t size = 3; size < 7; size++) {
        churn(size * WHOLE, own);
    }
    churn(4 * MIB, own);
}

TEST(even_then_it_is_asked_first_and_its_context_only_once)
{
    begin_scene_on(machine(80 * GIB));
    swell();
    churn(WHOLE, other);
    assert_int_equal(context_proofs(), 0);
    churn(WHOLE, third);
    churn(WHOLE, new_stream());
    assert_int_equal(context_proofs(), 1);
}

TEST(and_only_for_a_stream_that_is_new)
{
    begin_scene_on(machine(80 * GIB));
    swell();
    take(WHOLE, other);
    take(WHOLE, other);
    assert_int_equal(context_proofs(), 0);
}

TEST(a_donor_whose_fence_is_pending_is_asked_for_no_other)
{
    begin_scene();
    churn(WHOLE, own);
    for (int i = 0; i < 3; i++) {
        take(WHOLE, other);
        churn(KIB, own);
    }
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 1);
}

TEST(a_released_streams_memory_is_found_among_many_donors)
{
    begin_scene();
    for (int i = 0; i < 200; i++) {
        take(MIB, new_stream());
        if (i == 100) {
            subject = take(KIB, own);
        }
    }
    assert_ok(vrk_free(subject.pointer));
    assert_ok(vrk_release_stream(own));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, other));
}

TEST(a_capture_grows_the_largest_idle_range_if_none_is_large_enough)
{
    begin_scene();
    leave_idle(WHOLE, third);
    subject = leave_idle(2 * WHOLE, own);
    assert_ok(vrk_release_stream(third));
    assert_ok(vrk_release_stream(own));
    begin_capture(other);
    assert_ptr_equal(take(4 * WHOLE, other).pointer, subject.pointer);
    end_capture(other);
}

TEST(but_takes_the_smallest_that_is)
{
    begin_scene();
    configure("page_size_mb:2");
    leave_idle(WHOLE + 8 * MIB, third);
    subject = leave_idle(WHOLE, own);
    assert_ok(vrk_release_stream(third));
    assert_ok(vrk_release_stream(own));
    begin_capture(other);
    assert_true(comes_back(subject, other));
    end_capture(other);
}

TEST(a_capture_takes_a_far_larger_range_rather_than_fail)
{
    begin_scene();
    subject = leave_idle(1000 * MIB, own);
    assert_ok(vrk_release_stream(own));
    begin_capture(other);
    assert_ptr_equal(take(4 * WHOLE, other).pointer, subject.pointer);
    end_capture(other);
}

TEST(a_graphs_other_blocks_do_not_earn_it_a_larger_fixed_segment)
{
    begin_scene();
    subject = leave_idle(3 * WHOLE, own);
    assert_ok(vrk_release_stream(own));
    begin_capture(other);
    take(4 * WHOLE, other);
    assert_ptr_not_equal(take(WHOLE, other).pointer, subject.pointer);
    end_capture(other);
}

TEST(a_capture_keeps_to_its_own_range_if_that_has_more_to_grow_from)
{
    begin_scene();
    subject = leave_idle(WHOLE, own);
    open_capture(other);
    churn(2 * WHOLE, other);
    assert_ok(vrk_release_stream(own));
    take(4 * WHOLE, other);
    end_capture(other);
    assert_true(comes_back(subject, third));
}

TEST(only_a_capture_takes_a_range_that_it_must_grow)
{
    begin_scene();
    subject = leave_idle(WHOLE, own);
    assert_ok(vrk_release_stream(own));
    take(4 * WHOLE, other);
    assert_true(comes_back(subject, third));
}

TEST(and_only_one_with_addresses_enough)
{
    warning_log warnings;
    fake_cuda_config config = machine(GIB);
    config.max_reservation = 6 * WHOLE; /* so a range has 4 * WHOLE, or just its block's size */
    begin_scene_on(config);
    gather_warnings(&warnings);
    subject = leave_idle(WHOLE, own);
    assert_ok(vrk_release_stream(own));
    begin_capture(other);
    take(5 * WHOLE, other);
    end_capture(other);
    begin_capture(third);
    assert_ptr_equal(take(4 * WHOLE, third).pointer, subject.pointer);
    end_capture(third);
}

static bool is_found_behind(size_t fragments)
{
    void *holes[16];
    begin_scene();
    for (size_t i = 0; i < fragments; i++) {
        holes[i] = take(KIB, own).pointer;
        take(KIB, own);
    }
    take(MIB - 2 * KIB * fragments, own);
    take(MIB, own);
    subject = leave_idle(KIB, own);
    for (size_t i = 0; i < fragments; i++) {
        assert_ok(vrk_free(holes[i]));
    }
    return comes_back(subject, other);
}

TEST(a_small_request_looks_at_16_free_blocks_of_a_donor)
{
    assert_true(is_found_behind(15));
}

TEST(and_at_no_more)
{
    assert_false(is_found_behind(16));
}

TEST(a_registered_stream_that_does_not_answer_is_not_thought_to_have_gone)
{
    begin_scene_on(machine(80 * GIB));
    own = CU_STREAM_PER_THREAD; /* which no poll may fence */
    assert_ok(vrk_register_stream(own));
    swell();
    churn(WHOLE, other);
    churn(WHOLE, third);
    assert_int_equal(context_proofs(), 0);
}

TEST(a_ratio_waits_for_a_donor_only_once_it_has_had_time_to_answer)
{
    begin_scene();
    churn(WHOLE, own);
    take(WHOLE, other);
    assert_int_equal(host_waits(), 0);
    take(WHOLE, other);
    assert_int_equal(host_waits(), 1);
    assert_int_equal(vrk_memory_reserved(0), 2 * WHOLE);
}

/* ---- Back to the driver ---- */

TEST(a_shortage_takes_the_needy_streams_own_holes_last)
{
    begin_scene();
    subject = take(4 * WHOLE, own);
    take(WHOLE, own);
    assert_ok(vrk_free(subject.pointer));
    leave_idle(20 * WHOLE, other);
    take(10 * WHOLE, own);
    fake_cuda_clear_calls();
    assert_true(comes_back(subject, own));
    assert_int_equal(fake_cuda_calls("cuMemCreate"), 0);
}

/* That would bring no room on the device, and to free pinned memory is to wait for the device. */
TEST(and_leaves_a_paused_pools_copy_on_the_host_alone)
{
    begin_scene();
    vrk_pool pool = use_a_new_pool();
    subject = take(WHOLE, own);
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    assert_ok(vrk_pool_pause(pool, 0));
    assert_ok(vrk_free(subject.pointer));
    leave_idle(20 * WHOLE, other);
    fake_cuda_clear_calls();
    take(20 * WHOLE, third);
    assert_int_equal(fake_cuda_calls("cuMemFreeHost"), 0);
    assert_ok(vrk_empty_cache());
    assert_int_equal(fake_cuda_calls("cuMemFreeHost"), 1);
}

TEST(and_claims_an_idle_reserve_with_no_wait)
{
    begin_scene();
    assert_ok(vrk_reserve(20 * WHOLE, own));
    take(20 * WHOLE, other);
    assert_int_equal(host_waits(), 0);
}

TEST(pytorchs_first_step_releases_just_the_smallest_oversize_segment)
{
    begin_scene_on(machine(8 * WHOLE));
    void *cached[] = {take(WHOLE, own).pointer, take(2 * WHOLE, own).pointer,
                      take(5 * WHOLE, own).pointer};
    for (size_t i = 0; i < VRK_COUNT(cached); i++) {
        assert_ok(vrk_free(cached[i]));
    }
    take(40 * MIB, own);
    assert_int_equal(vrk_memory_reserved(0), 6 * WHOLE + 40 * MIB);
}

static void name_own(void)
{
    assert_ok(vrk_mark_last_use(subject.pointer, own));
}

static void name_own_elsewhere(void)
{
    elsewhere(name_own);
}

TEST(what_was_idle_goes_even_if_its_stream_is_named_again_meanwhile)
{
    begin_scene();
    subject = take(WHOLE, own);
    void *freed[] = {take(WHOLE, own).pointer, take(WHOLE, own).pointer};
    assert_ok(vrk_release_stream(own));
    fake_cuda_finish_all();
    assert_ok(vrk_free(freed[0]));
    assert_ok(vrk_free(freed[1]));
    before_call("cuMemFree", 1, name_own_elsewhere);
    assert_ok(vrk_trim(0, WHOLE));
    assert_int_equal(vrk_memory_reserved(0), WHOLE);
    assert_int_equal(host_waits(), 0);
}

static void suspend(void)
{
    assert_ok(vrk_suspend_sync());
}

static void suspend_elsewhere(void)
{
    elsewhere(suspend);
}

TEST(releasing_fixed_segments_does_not_hold_up_the_announcing_of_a_capture)
{
    begin_scene();
    leave_idle(WHOLE, own);
    before_call("cuMemFree", 1, suspend_elsewhere);
    assert_ok(vrk_empty_cache());
    assert_ok(vrk_resume_sync());
}

static void leave_pinned_idle(size_t size)
{
    assert_ok(vrk_free_sync(take_kind(size, own, VRK_MEMORY_PINNED).pointer));
}

TEST(pinned_memory_is_shed_only_past_twice_the_peak_and_64_mib)
{
    begin_scene();
    for (size_t size = 32 * MIB; size <= 56 * MIB; size += 8 * MIB) {
        leave_pinned_idle(size); /* the last makes it 176 MiB, which is just that */
    }
    assert_int_equal(fake_cuda_count_live().host_allocations, 4);
    leave_pinned_idle(58 * MIB);
    assert_int_equal(fake_cuda_count_live().host_allocations, 1);
}

TEST(the_proofs_of_live_streams_do_not_put_them_before_a_released_one)
{
    CUstream live[20];
    begin_scene();
    subject = take(KIB, own);
    void *marked = take(KIB, third).pointer;
    for (size_t i = 0; i < VRK_COUNT(live); i++) {
        live[i] = new_stream();
        take(KIB, live[i]);
    }
    assert_ok(vrk_free(subject.pointer));
    assert_ok(vrk_release_stream(own));
    fake_cuda_finish_all();
    take(WHOLE, third);
    for (size_t i = 0; i < VRK_COUNT(live); i++) {
        assert_ok(vrk_mark_last_use(marked, live[i]));
    }
    fake_cuda_finish_all();
    assert_true(comes_back(subject, other));
}

TEST(a_fixed_segment_does_not_pass_for_a_range)
{
    begin_scene();
    subject = leave_idle(WHOLE, own);
    configure("expandable_segments:True");
    assert_false(comes_back(subject, other));
}

TEST(what_is_left_of_an_adopted_range_needs_no_proof_from_its_new_stream)
{
    begin_scene();
    void *range = churn(8 * WHOLE, own);
    assert_ok(vrk_release_stream(own));
    fake_cuda_finish_all();
    assert_ptr_equal(take(WHOLE, other).pointer, range);
    assert_ok(vrk_trim(0, 2 * WHOLE));
    assert_in_range(vrk_memory_reserved(0), WHOLE, 2 * WHOLE);
    assert_int_equal(host_waits(), 0);
}

TEST(a_released_streams_reserve_is_no_reserve_of_the_stream_that_adopts_it)
{
    begin_scene();
    assert_ok(vrk_reserve(WHOLE, own));
    assert_ok(vrk_release_stream(own));
    fake_cuda_finish_all();
    subject = leave_idle(WHOLE, other);
    assert_int_equal(vrk_memory_reserved(0), WHOLE);
    assert_true(comes_back(subject, third));
}

TEST(a_range_is_no_reserve_once_emptying_the_cache_has_taken_from_it)
{
    begin_scene();
    assert_ok(vrk_reserve(4 * WHOLE, own));
    take(WHOLE, own);
    assert_ok(vrk_empty_cache());
    leave_idle(8 * WHOLE, own);
    configure("garbage_collection_threshold:0.01");
    take(WHOLE, other);
    assert_in_range(vrk_memory_reserved(0), 2 * WHOLE, 3 * WHOLE);
}

int run_donor_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(an_open_pool_keeps_its_idle_memory_however_the_cache_swells),
        EXPANDABLE(a_live_stream_keeps_its_range),
        FIXED(a_live_stream_keeps_a_segment_that_is_over_a_quarter_too_large),
        FIXED(a_released_one_gives_it_to_anything_but_a_graph),
        FIXED(a_segment_that_may_not_be_split_goes_to_no_small_request),
        FIXED(the_best_fit_of_all_donors_is_taken),
        EXPANDABLE(a_paused_pool_gives_no_addresses_away),
        FIXED(a_resizable_blocks_range_goes_to_no_other),
        FIXED(releasing_a_device_leaves_other_contexts_their_pinned_memory),
        EXPANDABLE(a_trim_that_has_met_its_target_releases_only_what_is_paused),
        EXPANDABLE(a_paused_pools_free_addresses_do_not_count_towards_a_trim),
        EXPANDABLE(an_unmapping_that_failed_is_tried_again_but_not_during_a_capture),
        FIXED(a_stream_that_is_in_the_middle_of_a_request_gives_nothing_away),
        FIXED(a_stream_that_does_not_answer_is_left_alone_until_the_cache_swells),
        FIXED(even_then_it_is_asked_first_and_its_context_only_once),
        FIXED(and_only_for_a_stream_that_is_new),
        FIXED(a_donor_whose_fence_is_pending_is_asked_for_no_other),
        FIXED(a_released_streams_memory_is_found_among_many_donors),
        EXPANDABLE(a_capture_grows_the_largest_idle_range_if_none_is_large_enough),
        EXPANDABLE(but_takes_the_smallest_that_is),
        EXPANDABLE(a_capture_takes_a_far_larger_range_rather_than_fail),
        FIXED(a_graphs_other_blocks_do_not_earn_it_a_larger_fixed_segment),
        EXPANDABLE(a_capture_keeps_to_its_own_range_if_that_has_more_to_grow_from),
        EXPANDABLE(only_a_capture_takes_a_range_that_it_must_grow),
        EXPANDABLE(and_only_one_with_addresses_enough),
        FIXED(a_small_request_looks_at_16_free_blocks_of_a_donor),
        FIXED(and_at_no_more),
        FIXED(a_registered_stream_that_does_not_answer_is_not_thought_to_have_gone),
        CASE_WITH(a_ratio_waits_for_a_donor_only_once_it_has_had_time_to_answer, "",
                  "expandable_segments:False,max_reserved_ratio:1.01"),
        EXPANDABLE(a_shortage_takes_the_needy_streams_own_holes_last),
        EXPANDABLE(and_leaves_a_paused_pools_copy_on_the_host_alone),
        EXPANDABLE(and_claims_an_idle_reserve_with_no_wait),
        CASE_WITH(pytorchs_first_step_releases_just_the_smallest_oversize_segment, "",
                  "compat:pytorch,max_split_size_mb:64"),
        FIXED(what_was_idle_goes_even_if_its_stream_is_named_again_meanwhile),
        FIXED(releasing_fixed_segments_does_not_hold_up_the_announcing_of_a_capture),
        FIXED(pinned_memory_is_shed_only_past_twice_the_peak_and_64_mib),
        FIXED(the_proofs_of_live_streams_do_not_put_them_before_a_released_one),
        FIXED(a_fixed_segment_does_not_pass_for_a_range),
        EXPANDABLE(what_is_left_of_an_adopted_range_needs_no_proof_from_its_new_stream),
        FIXED(a_released_streams_reserve_is_no_reserve_of_the_stream_that_adopts_it),
        EXPANDABLE(a_range_is_no_reserve_once_emptying_the_cache_has_taken_from_it),
    };
    return run_isolated(tests);
}
