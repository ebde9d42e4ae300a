/* The shortcuts of a free give the same answer as the whole rule. */
#include "cache/cuda/rules/scene.h"

#include <vramkeep/serving.h>

static void free_block(void)
{
    assert_ok(vrk_free(subject.pointer));
}

static void free_block_deferred(void)
{
    fake_cuda_clear_calls();
    assert_ok(vrk_free_deferred(subject.pointer));
    assert_int_equal(fake_cuda_calls(NULL), 0);
}

static void use_on_this_thread(void)
{
    take(KIB, CU_STREAM_PER_THREAD);
    touch(subject, CU_STREAM_PER_THREAD);
}

static void use_and_free(void)
{
    use_on_this_thread();
    free_block();
}

static void use_and_free_deferred(void)
{
    use_on_this_thread();
    free_block_deferred();
}

static void use_and_free_on_stream(void)
{
    use_on_this_thread();
    assert_ok(vrk_free_on_stream(subject.pointer, CU_STREAM_PER_THREAD));
}

static void use_and_free_with_no_answer(void)
{
    touch(subject, CU_STREAM_PER_THREAD);
    fake_cuda_fail("cuStreamGetCaptureInfo", 1, false, PASSING_ERROR);
    free_block();
}

static void check_per_thread_block(vrk_memory_kind kind, void (*freeing)(void))
{
    begin_scene();
    subject = take_kind(WHOLE, CU_STREAM_PER_THREAD, kind);
    fake_cuda_finish_all();
    elsewhere(freeing);
    assert_false(comes_back_as(subject, CU_STREAM_PER_THREAD, kind));
}

TEST(a_per_thread_block_waits_for_the_freeing_threads_stream_alone)
{
    check_per_thread_block(VRK_MEMORY_DEVICE, use_and_free);
    fake_cuda_finish_all();
    assert_true(comes_back(subject, CU_STREAM_PER_THREAD));
    assert_int_equal(context_proofs(), 0);
}

TEST(it_waits_if_it_is_pinned)
{
    check_per_thread_block(VRK_MEMORY_PINNED, use_and_free);
}

TEST(or_if_the_free_is_deferred)
{
    check_per_thread_block(VRK_MEMORY_DEVICE, use_and_free_deferred);
}

TEST(or_names_that_stream)
{
    check_per_thread_block(VRK_MEMORY_DEVICE, use_and_free_on_stream);
}

TEST(or_cannot_ask_about_it)
{
    check_per_thread_block(VRK_MEMORY_DEVICE, use_and_free_with_no_answer);
}

TEST(a_host_function_has_no_stream_to_wait_for)
{
    begin_scene();
    subject = take(WHOLE, CU_STREAM_PER_THREAD);
    elsewhere(free_block_deferred);
    assert_true(comes_back(subject, CU_STREAM_PER_THREAD));
}

TEST(nor_has_the_blocks_own_thread)
{
    begin_scene();
    subject = take(WHOLE, CU_STREAM_PER_THREAD);
    slow_all_frees();
    free_block_deferred();
    assert_true(comes_back(subject, CU_STREAM_PER_THREAD));
}

TEST(a_per_thread_block_waits_for_its_declared_streams)
{
    begin_scene();
    subject = take(WHOLE, CU_STREAM_PER_THREAD);
    share(subject, CU_STREAM_PER_THREAD, other);
    free_block();
    assert_false(comes_back(subject, CU_STREAM_PER_THREAD));
}

TEST(and_for_an_open_capture)
{
    begin_scene();
    subject = take(WHOLE, CU_STREAM_PER_THREAD);
    open_capture(other);
    touch(subject, other);
    free_block();
    assert_graph_is_whole(end_capture(other));
}

TEST(a_threads_own_stream_is_fenced_at_that_threads_free)
{
    begin_scene();
    subject = take(WHOLE, own);
    share(subject, own, CU_STREAM_PER_THREAD);
    free_block();
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

static void warm_up_and_free(void)
{
    take(KIB, third);
    free_block();
}

TEST(and_at_no_other_threads)
{
    begin_scene();
    subject = take(WHOLE, own);
    share(subject, own, CU_STREAM_PER_THREAD);
    elsewhere(warm_up_and_free);
    fake_cuda_finish_stream(own);
    assert_false(comes_back(subject, own));
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 1); /* order_after's */
}

TEST(a_free_on_a_known_stream_waits_for_it)
{
    begin_scene();
    for (int kind = 0; kind < 3; kind++) {
        take_kind(KIB, other, (vrk_memory_kind)kind);
        subject = take_kind(WHOLE, own, (vrk_memory_kind)kind);
        order_after(other, own);
        touch(subject, other);
        assert_ok(vrk_free_on_stream(subject.pointer, other));
        take_kind(KIB, own, (vrk_memory_kind)kind);
        fake_cuda_finish_stream(own);
        assert_false(comes_back_as(subject, own, (vrk_memory_kind)kind));
    }
}

TEST(and_for_a_pinned_blocks_own_stream_too)
{
    begin_scene();
    take_kind(KIB, other, VRK_MEMORY_PINNED);
    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
        assert_ok(is_recorded ? vrk_record_stream(subject.pointer, other)
                              : vrk_free_on_stream(subject.pointer, other));
        assert_ok(vrk_free(is_recorded ? subject.pointer : NULL));
        fake_cuda_finish_stream(other);
        assert_false(comes_back_as(subject, own, VRK_MEMORY_PINNED));
    }
}

TEST(a_pinned_block_that_is_recorded_on_its_own_stream_is_fenced_at_its_free)
{
    begin_scene();
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    assert_ok(vrk_record_stream(subject.pointer, own));
    free_block();
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 1);
}

TEST(so_is_one_of_a_registered_stream)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    free_block();
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 1);
}

TEST(one_of_a_stream_that_was_released_and_has_finished_is_free_at_once)
{
    begin_scene();
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    assert_ok(vrk_release_stream(own));
    fake_cuda_finish_all();
    take_kind(2 * WHOLE, other, VRK_MEMORY_PINNED);
    free_block();
    assert_true(comes_back_as(subject, other, VRK_MEMORY_PINNED));
}

TEST(a_graphs_pinned_block_waits_for_launches_on_any_stream)
{
    begin_scene();
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, NULL));
    assert_ok(vrk_pool_use(pool));
    take_kind(KIB, own, VRK_MEMORY_PINNED);
    begin_capture(own);
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    CUgraphExec graph = end_capture(own);
    assert_ok(vrk_free(take_kind(KIB, own, VRK_MEMORY_PINNED).pointer));
    assert_cu(cuGraphLaunch(graph, other));
    free_block();
    take_kind(MIB, own, VRK_MEMORY_PINNED);
    fake_cuda_finish_stream(own);
    begin_capture(own);
    assert_false(comes_back_as(subject, own, VRK_MEMORY_PINNED));
    end_capture(own);
}

/* The second request on the stream opens its fast path. */
static void warm_up_pinned(size_t size, CUstream stream)
{
    subject = take_kind(size, stream, VRK_MEMORY_PINNED);
    take_kind(KIB, stream, VRK_MEMORY_PINNED);
}

static size_t fences_for_pinned(size_t size, CUstream stream, void (*freeing)(void))
{
    warm_up_pinned(size, stream);
    freeing();
    take_kind(KIB, stream, VRK_MEMORY_PINNED);
    return fake_cuda_calls("cuEventRecord");
}

TEST(small_pinned_blocks_share_a_fence_for_each_256_kib)
{
    begin_scene();
    warm_up_pinned(KIB, own);
    for (int i = 0; i < 18; i++) {
        assert_ok(vrk_free(take_kind(16 * KIB, own, VRK_MEMORY_PINNED).pointer));
        assert_int_equal(fake_cuda_calls("cuEventRecord"), i == 17);
    }
}

TEST(one_of_256_kib_has_its_own)
{
    begin_scene();
    assert_int_equal(fences_for_pinned(256 * KIB, own, free_block), 1);
}

TEST(an_unordered_block_that_is_freed_on_a_stream_waits_for_that_alone)
{
    begin_scene();
    subject = take_unordered(WHOLE, own);
    assert_ok(vrk_free_on_stream(subject.pointer, own));
    fake_cuda_finish_stream(own);
    assert_ptr_equal(take_unordered(WHOLE, other).pointer, subject.pointer);
    assert_int_equal(context_proofs(), 0);
}

TEST(a_synchronous_free_that_fails_leaves_the_block_live)
{
    begin_scene();
    subject = take(WHOLE, own);
    fake_cuda_fail("cuCtxSynchronize", 1, true, PASSING_ERROR);
    assert_status(vrk_free_sync(subject.pointer), VRK_ERROR_DRIVER);
    assert_int_equal(vrk_memory_allocated(0), WHOLE);
    fake_cuda_clear_faults();
    assert_ok(vrk_free_sync(subject.pointer));
}

TEST(a_synchronous_free_waits_once_for_each_context_and_needs_no_fence)
{
    begin_scene();
    assert_ok(vrk_enable_peer_access(0, 1));
    take_shared();
    begin_capture(third);
    assert_ok(vrk_record_stream(subject.pointer, third));
    destroy_graph(end_capture(third));
    fake_cuda_work work = share(subject, own, stream_on_device(1));
    fake_cuda_clear_calls();
    assert_ok(vrk_free_sync(subject.pointer));
    assert_true(fake_cuda_is_finished(work));
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 2);
    assert_int_equal(fake_cuda_calls("cuEventRecord") + pending_blocks(), 0);
}

TEST(a_peer_that_was_reset_is_not_waited_for)
{
    begin_scene();
    assert_ok(vrk_enable_peer_access(0, 1));
    CUstream remote = stream_on_device(1);
    buffer blocks[] = {take(WHOLE, own), take(WHOLE, own), take(WHOLE, own)};
    for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
        share(blocks[i], own, remote);
    }
    fake_cuda_finish_all();
    assert_cu(cuDevicePrimaryCtxReset(1));
    assert_ok(vrk_free_sync(blocks[0].pointer));
    assert_ok(vrk_free(blocks[1].pointer));
    assert_ok(vrk_release_device(0));
}

TEST(giving_a_resizable_block_back_leaves_the_rest_of_the_cache_alone)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = 4 * WHOLE;
    begin_scene();
    assert_ok(vrk_malloc_ex(&pointer, 2 * WHOLE, own, &options));
    churn(WHOLE, own);
    assert_ok(vrk_free_sync(pointer));
    assert_int_equal(vrk_memory_reserved(0), WHOLE);
}

TEST(a_synchronous_free_of_a_resizable_block_leaves_nothing_behind)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = 4 * WHOLE;
    begin_scene();
    for (int i = 0; i < 8; i++) {
        assert_ok(vrk_malloc_ex(&pointer, WHOLE, own, &options));
        assert_ok(vrk_free_sync(pointer));
        options.max_size += WHOLE;
    }
    assert_in_range(vrk_max_memory_reserved(0), 1, 2 * WHOLE);
}

TEST(without_caching_every_free_returns_its_block)
{
    begin_scene();
    assert_ok(vrk_free_sync(take(WHOLE, own).pointer));
    assert_int_equal(vrk_memory_reserved(0), 0);
    assert_ok(vrk_free(take_kind(WHOLE, own, VRK_MEMORY_PINNED).pointer));
    assert_int_equal(fake_cuda_count_live().host_allocations, 0);
    take(KIB, own);
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 0);
}

TEST(but_for_one_that_may_not_wait)
{
    begin_scene();
    buffer idle = take(WHOLE, own);
    subject = take(WHOLE, own);
    free_block_deferred();
    assert_ok(vrk_suspend_sync());
    assert_ok(vrk_free(idle.pointer));
    assert_int_equal(host_waits(), 0);
}

/* Two live blocks that share a segment. */
static void take_halves(buffer halves[2])
{
    churn(2 * WHOLE, own);
    halves[0] = take(WHOLE, own);
    halves[1] = take(WHOLE, own);
}

TEST(a_block_that_comes_back_late_does_not_make_its_neighbours_look_idle)
{
    begin_scene();
    for (int is_before = 0; is_before < 2; is_before++) {
        buffer halves[2];
        take_halves(halves);
        buffer small = take(KIB, third), late = halves[is_before], busy = halves[!is_before];
        share(late, own, other);
        assert_ok(vrk_free(late.pointer));
        assert_ok(vrk_free_on_stream(small.pointer, own));
        fake_cuda_finish_all();
        touch(busy, own);
        assert_ok(vrk_free(busy.pointer));
        assert_all_returns();
    }
}

TEST(nor_do_they_make_it_look_idle)
{
    begin_scene();
    for (int is_before = 0; is_before < 2; is_before++) {
        buffer halves[2];
        take_halves(halves);
        assert_ok(vrk_free_sync(halves[is_before].pointer));
        subject = halves[!is_before];
        touch(subject, own);
        assert_ok(vrk_free_on_stream(subject.pointer, other));
        fake_cuda_finish_stream(other);
        assert_all_returns();
    }
}

TEST(a_synchronous_free_of_pinned_memory_covers_undeclared_streams)
{
    begin_scene();
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    fake_cuda_work work = touch(subject, other);
    assert_ok(vrk_free_sync(subject.pointer));
    assert_true(fake_cuda_is_finished(work));
}

TEST(a_recorded_block_that_is_freed_on_a_third_stream_waits_for_both)
{
    begin_scene();
    take(KIB, third);
    take_shared();
    assert_ok(vrk_free_on_stream(subject.pointer, third));
    fake_cuda_finish_stream(third);
    assert_false(comes_back(subject, own));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

TEST(a_deferred_free_calls_no_driver_however_much_has_piled_up)
{
    begin_scene();
    for (int i = 0; i < 8; i++) {
        subject = take_unordered(WHOLE, own);
        free_block_deferred();
    }
}

TEST(a_threads_own_small_pinned_blocks_share_a_fence_too)
{
    begin_scene();
    assert_int_equal(fences_for_pinned(KIB, CU_STREAM_PER_THREAD, free_block), 0);
}

TEST(only_fixed_segments_and_blocks_from_the_split_limit_up_are_oversize)
{
    begin_scene();
    configure("max_split_size_mb:64");
    bool expands = info_of(take(64 * MIB, own).pointer).expandable;
    take_shared();
    free_block();
    assert_int_equal(stats_of(0).oversize_segments.current, !expands);
    assert_int_equal(stats_of(0).oversize_allocations.current, 1);
}

TEST(a_warm_request_for_1_mib_is_a_small_one)
{
    begin_scene();
    churn(WHOLE, own);
    void *small = churn(MIB, own);
    for (int i = 0; i < 3; i++) {
        assert_ptr_equal(churn(MIB, own), small);
    }
}

TEST(a_graphs_block_is_free_after_a_synchronous_free_once_the_graph_is_gone)
{
    begin_scene();
    begin_capture(own);
    subject = take(WHOLE, own);
    CUgraphExec graph = end_capture(own);
    assert_cu(cuGraphLaunch(graph, other));
    churn(KIB, own);
    assert_ok(vrk_free_sync(subject.pointer));
    assert_false(comes_back(subject, third));
    drop_graph(graph);
    assert_true(comes_back(subject, third));
}

static void *first_to_free;

static void free_two_blocks(void)
{
    assert_ok(vrk_free(first_to_free));
    free_block();
}

static void free_two_blocks_elsewhere(void)
{
    elsewhere(free_two_blocks);
}

TEST(a_thread_that_only_frees_has_the_shortcuts_from_its_second_call)
{
    begin_scene();
    first_to_free = take(KIB, own).pointer;
    assert_int_equal(fences_for_pinned(KIB, own, free_two_blocks_elsewhere), 0);
}

TEST(the_first_free_after_a_capture_brings_them_back)
{
    begin_scene();
    buffer first = take(KIB, own), second = take(KIB, own);
    open_capture(other);
    end_capture(other);
    assert_ok(vrk_free(first.pointer));
    fake_cuda_clear_calls();
    assert_ok(vrk_free_on_stream(second.pointer, own));
    assert_int_equal(fake_cuda_calls("cuStreamGetId"), 1);
}

static void free_block_synchronously(void)
{
    assert_ok(vrk_free_sync(subject.pointer));
}

TEST(a_synchronous_free_need_not_ask_about_its_threads_own_stream)
{
    begin_scene();
    subject = take(WHOLE, CU_STREAM_PER_THREAD);
    share(subject, CU_STREAM_PER_THREAD, other);
    fake_cuda_clear_calls();
    elsewhere(free_block_synchronously);
    assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 0);
    assert_true(comes_back(subject, CU_STREAM_PER_THREAD));
}

/* Leaves `subject` recorded on a stream of device 1, which it gives. */
static CUstream begin_with_three_devices(void)
{
    fake_cuda_config config = machine(GIB);
    config.device_count = 3;
    begin_scene_on(config);
    CUstream remote = stream_on_device(1);
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    share(subject, own, remote);
    return remote;
}

static void assert_synchronous_free_reaches_device_2(void)
{
    fake_cuda_work work = share(subject, own, stream_on_device(2));
    free_block_synchronously();
    assert_true(fake_cuda_is_finished(work));
}

TEST(a_synchronous_free_passes_over_a_lost_peer_to_wait_for_the_next)
{
    begin_with_three_devices();
    fake_cuda_finish_all();
    assert_cu(cuDevicePrimaryCtxReset(1));
    take(KIB, stream_on_device(1));
    assert_synchronous_free_reaches_device_2();
}

TEST(so_it_does_if_it_is_the_call_that_finds_the_peer_lost)
{
    begin_with_three_devices();
    fake_cuda_finish_all();
    assert_cu(cuDevicePrimaryCtxReset(1));
    assert_synchronous_free_reaches_device_2();
}

TEST(and_goes_on_from_a_mark_that_its_own_wait_has_proven)
{
    CUstream remote = begin_with_three_devices();
    assert_ok(vrk_mark_last_use(subject.pointer, remote));
    assert_synchronous_free_reaches_device_2();
}

TEST(a_free_whose_fence_meets_a_fault_leaves_the_handle_alone)
{
    begin_scene();
    take_shared();
    share(subject, own, third);
    fake_cuda_clear_calls();
    fake_cuda_fail("cuEventRecord", 1, false, CUDA_ERROR_ILLEGAL_ADDRESS);
    free_block();
    assert_int_equal(fake_cuda_faults_fired(), 1);
    assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 0);
}

/* A second answer could say that the capture has ended, and so take the block from its graph. */
TEST(a_free_asks_just_once_about_a_capture_that_it_has_joined)
{
    begin_scene();
    take_shared();
    begin_capture(other);
    touch(subject, other);
    fake_cuda_clear_calls();
    free_block();
    assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 2); /* one is for the graph */
    assert_graph_is_whole(end_capture(other));
}

static CUgraphExec free_in_an_unseen_capture_of_two_streams(void)
{
    static warning_log warnings;
    gather_warnings(&warnings);
    keep_company();
    take_shared();
    share(subject, own, third);
    fake_cuda_finish_all();
    begin_capture(other);
    order_after(third, other);
    touch(subject, third);
    order_after(other, third);
    touch(subject, other);
    free_block();
    return end_capture(other);
}

TEST(an_unseen_capture_keeps_a_block_if_its_first_stream_is_registered)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    assert_graph_is_whole(free_in_an_unseen_capture_of_two_streams());
}

TEST(or_if_its_last_is)
{
    begin_scene();
    assert_ok(vrk_register_stream(third));
    assert_graph_is_whole(free_in_an_unseen_capture_of_two_streams());
}

TEST(but_not_if_neither_is)
{
    begin_scene();
    destroy_graph(free_in_an_unseen_capture_of_two_streams());
    assert_ok(vrk_empty_cache());
    assert_int_equal(pending_blocks(), 0);
}

TEST(a_block_whose_only_use_ended_in_a_failed_free_can_be_freed_again)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    assert_ok(vrk_suspend_sync());
    open_capture(other);
    subject = take(WHOLE, own);
    end_capture(other);
    fake_cuda_fail("cuStreamGetCaptureInfo", 1, false, PASSING_ERROR);
    assert_status(vrk_free(subject.pointer), VRK_ERROR_DRIVER);
    assert_ok(vrk_resume_sync());
    free_block();
    assert_true(comes_back(subject, own));
}

TEST(a_free_that_needs_the_whole_rule_still_asks_who_its_stream_is_just_once)
{
    begin_scene();
    take_shared();
    fake_cuda_clear_calls();
    assert_ok(vrk_free_on_stream(subject.pointer, other));
    assert_int_equal(fake_cuda_calls("cuStreamGetId"), 1);
}

TEST(so_does_a_request_that_has_to_poll)
{
    begin_scene();
    churn(WHOLE, own);
    take_shared();
    free_block();
    fake_cuda_finish_all();
    fake_cuda_clear_calls();
    assert_true(comes_back(subject, own));
    assert_int_equal(fake_cuda_calls("cuStreamGetId"), 1);
}

TEST(a_shortcut_leaves_the_pages_of_a_resizable_block_to_a_slower_call)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = 2 * WHOLE;
    begin_scene();
    buffer plain = take(KIB, own), passed = take(KIB, own), awaited = take(KIB, own);
    buffer per_thread = take(KIB, CU_STREAM_PER_THREAD), unordered = take_unordered(KIB, own);
    take_shared();
    buffer recorded = subject;
    take_shared();
    assert_ok(vrk_malloc_ex(&pointer, WHOLE, own, &options));
    assert_ok(vrk_free_on_stream(pointer, own));
    fake_cuda_finish_all();
    fake_cuda_clear_calls();
    assert_ok(vrk_free(plain.pointer));
    assert_ok(vrk_free(per_thread.pointer));
    assert_int_equal(fake_cuda_calls(NULL), 0);
    free_block();
    assert_ok(vrk_free_on_stream(passed.pointer, other));
    assert_ok(vrk_free_on_stream(recorded.pointer, own));
    assert_ok(vrk_free_sync(awaited.pointer));
    assert_ok(vrk_free_sync(unordered.pointer));
    assert_int_equal(fake_cuda_calls("cuEventQuery") + fake_cuda_calls("cuMemUnmap"), 0);
    take(2 * WHOLE, third);
    assert_true(fake_cuda_calls("cuMemUnmap") > 0);
}

static void fail_to_free(void)
{
    take(KIB, third);
    assert_status(vrk_free(subject.pointer), VRK_ERROR_INVALID_POINTER);
}

static void race_to_free(void)
{
    elsewhere(fail_to_free);
}

TEST(a_block_that_is_being_freed_cannot_be_freed_by_another_thread)
{
    begin_scene();
    take_shared();
    before_call("cuEventRecord", 1, race_to_free);
    free_block();
    assert_int_equal(pending_blocks(), 1);
}

TEST(a_recorded_stream_that_has_been_released_is_not_fenced)
{
    begin_scene();
    take_shared();
    assert_ok(vrk_release_stream(other));
    assert_cu(cuStreamDestroy(other));
    fake_cuda_clear_calls();
    free_block();
    assert_int_equal(fake_cuda_calls(NULL), 0);
    assert_false(comes_back(subject, own));
}

TEST(a_free_on_a_stream_whose_fence_fails_tries_again)
{
    begin_scene();
    take(KIB, other);
    subject = take(WHOLE, own);
    order_after(other, own);
    touch(subject, other);
    fake_cuda_fail("cuEventRecord", 1, false, PASSING_ERROR);
    assert_ok(vrk_free_on_stream(subject.pointer, other));
    assert_false(comes_back(subject, own));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

TEST(a_deferred_free_does_not_fence_even_a_registered_stream)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    free_block_deferred();
    assert_false(comes_back_as(subject, own, VRK_MEMORY_PINNED));
}

TEST(a_free_on_a_stream_outside_a_capture_leaves_the_block_with_the_graph)
{
    begin_scene();
    take(KIB, third);
    subject = take(WHOLE, own);
    fake_cuda_finish_all();
    open_capture(other);
    touch(subject, other);
    assert_ok(vrk_free_on_stream(subject.pointer, third));
    assert_graph_is_whole(end_capture(other));
}

TEST(a_pinned_blocks_fence_that_fails_gets_a_second_try_with_no_question_asked)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    buffer named = take_kind(KIB, own, VRK_MEMORY_PINNED);
    subject = take_kind(KIB, other, VRK_MEMORY_PINNED);
    fake_cuda_clear_calls();
    fake_cuda_fail("cuEventRecord", 1, false, PASSING_ERROR);
    assert_ok(vrk_free_on_stream(named.pointer, own));
    fake_cuda_fail("cuEventRecord", 1, false, PASSING_ERROR);
    free_block();
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 4);
    assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 0);
}

TEST(the_last_512_bytes_of_a_small_segment_are_a_block_of_their_own)
{
    begin_scene();
    take(MIB, own);
    take(MIB - 512, own);
    take(512, own);
    assert_int_equal(vrk_memory_reserved(0), 2 * MIB);
}

TEST(a_block_that_was_born_beside_a_capture_and_recorded_in_it_stays_with_the_graph)
{
    begin_scene();
    open_capture(other);
    take_idle();
    assert_ok(vrk_record_stream(subject.pointer, other));
    touch(subject, other);
    CUgraphExec graph = end_capture(other);
    free_block();
    assert_graph_is_whole(graph);
    assert_all_returns();
}

TEST(a_free_warns_of_a_registered_streams_capture_that_was_not_announced)
{
    warning_log warnings;
    begin_scene();
    gather_warnings(&warnings);
    assert_ok(vrk_register_stream(other));
    take_shared();
    begin_capture(other);
    free_block();
    assert_contains(warnings.text, "no vrk_suspend_sync before it");
    end_capture(other);
}

static buffer far_block;

static void join_by_a_free_then_free_far_block(void)
{
    assert_ok(vrk_suspend_sync());
    begin_capture(other);
    touch(subject, other);
    free_block();
    take(KIB, other);
    assert_ok(vrk_free(far_block.pointer));
    CUgraphExec graph = end_capture(other);
    assert_ok(vrk_resume_sync());
    assert_ok(vrk_empty_cache());
    assert_int_equal(stats_of(1).active.all.current, 1);
    destroy_graph(graph);
}

TEST(a_capture_that_a_threads_first_free_joins_keeps_what_it_frees_on_another_device)
{
    begin_scene();
    far_block = take(WHOLE, stream_on_device(1));
    assert_ok(vrk_register_stream(other));
    take_shared();
    fake_cuda_finish_all();
    elsewhere(join_by_a_free_then_free_far_block);
}

static void churn_on_third(void)
{
    churn(KIB, third);
}

static void drop_others_capture(void)
{
    drop_graph(end_capture(other));
}

TEST(a_capture_that_ends_while_a_free_looks_at_it_leaves_no_record)
{
    begin_scene();
    linger_after(churn_on_third);
    take_shared();
    begin_capture(other);
    before_call("cuStreamGetCaptureInfo", 2, drop_others_capture);
    free_block();
    assert_all_returns();
    assert_int_equal(count_records(), 0);
}

TEST(a_synchronous_free_gives_a_resizable_blocks_pages_back_at_once)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = 2 * WHOLE;
    begin_scene();
    assert_ok(vrk_malloc_ex(&pointer, WHOLE, own, &options));
    assert_ok(vrk_free_sync(pointer));
    assert_int_equal(fake_cuda_count_live().device_bytes, 0);
}

static size_t calls_in_free_on(CUstream stream, buffer freed)
{
    fake_cuda_clear_calls();
    assert_ok(vrk_free_on_stream(freed.pointer, stream));
    return fake_cuda_calls(NULL);
}

TEST(a_free_on_a_stream_tries_no_fence_once_it_finds_the_driver_shutting_down)
{
    begin_scene();
    buffer first = take(WHOLE, own), unshared = take(WHOLE, own);
    take_shared();
    fake_cuda_deinitialize();
    calls_in_free_on(third, first);
    size_t to_find_out = calls_in_free_on(third, unshared);
    assert_int_equal(calls_in_free_on(third, subject), to_find_out);
}

int run_free_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_per_thread_block_waits_for_the_freeing_threads_stream_alone),
        FIXED(it_waits_if_it_is_pinned),
        FIXED(or_if_the_free_is_deferred),
        FIXED(or_names_that_stream),
        FIXED(or_cannot_ask_about_it),
        FIXED(a_host_function_has_no_stream_to_wait_for),
        FIXED(nor_has_the_blocks_own_thread),
        FIXED(a_per_thread_block_waits_for_its_declared_streams),
        FIXED(and_for_an_open_capture),
        FIXED(a_threads_own_stream_is_fenced_at_that_threads_free),
        FIXED(and_at_no_other_threads),
        FIXED(a_free_on_a_known_stream_waits_for_it),
        FIXED(and_for_a_pinned_blocks_own_stream_too),
        FIXED(a_pinned_block_that_is_recorded_on_its_own_stream_is_fenced_at_its_free),
        FIXED(so_is_one_of_a_registered_stream),
        FIXED(one_of_a_stream_that_was_released_and_has_finished_is_free_at_once),
        FIXED(a_graphs_pinned_block_waits_for_launches_on_any_stream),
        FIXED(small_pinned_blocks_share_a_fence_for_each_256_kib),
        FIXED(one_of_256_kib_has_its_own),
        FIXED(an_unordered_block_that_is_freed_on_a_stream_waits_for_that_alone),
        FIXED(a_synchronous_free_that_fails_leaves_the_block_live),
        FIXED(a_synchronous_free_waits_once_for_each_context_and_needs_no_fence),
        FIXED(a_peer_that_was_reset_is_not_waited_for),
        FIXED(a_synchronous_free_of_a_resizable_block_leaves_nothing_behind),
        CASE_WITH(without_caching_every_free_returns_its_block, "", "caching:False"),
        CASE_WITH(but_for_one_that_may_not_wait, "", "caching:False"),
        FIXED(a_block_that_comes_back_late_does_not_make_its_neighbours_look_idle),
        FIXED(nor_do_they_make_it_look_idle),
        FIXED(a_synchronous_free_of_pinned_memory_covers_undeclared_streams),
        FIXED(a_recorded_block_that_is_freed_on_a_third_stream_waits_for_both),
        FIXED(a_deferred_free_calls_no_driver_however_much_has_piled_up),
        FIXED(a_threads_own_small_pinned_blocks_share_a_fence_too),
        BOTH_MODES(only_fixed_segments_and_blocks_from_the_split_limit_up_are_oversize),
        FIXED(a_warm_request_for_1_mib_is_a_small_one),
        FIXED(a_graphs_block_is_free_after_a_synchronous_free_once_the_graph_is_gone),
        FIXED(a_thread_that_only_frees_has_the_shortcuts_from_its_second_call),
        FIXED(the_first_free_after_a_capture_brings_them_back),
        FIXED(a_synchronous_free_need_not_ask_about_its_threads_own_stream),
        FIXED(a_synchronous_free_passes_over_a_lost_peer_to_wait_for_the_next),
        FIXED(so_it_does_if_it_is_the_call_that_finds_the_peer_lost),
        FIXED(and_goes_on_from_a_mark_that_its_own_wait_has_proven),
        FIXED(a_free_whose_fence_meets_a_fault_leaves_the_handle_alone),
        FIXED(a_free_asks_just_once_about_a_capture_that_it_has_joined),
        FIXED(an_unseen_capture_keeps_a_block_if_its_first_stream_is_registered),
        FIXED(or_if_its_last_is),
        FIXED(but_not_if_neither_is),
        FIXED(a_block_whose_only_use_ended_in_a_failed_free_can_be_freed_again),
        FIXED(a_free_that_needs_the_whole_rule_still_asks_who_its_stream_is_just_once),
        FIXED(so_does_a_request_that_has_to_poll),
        FIXED(a_shortcut_leaves_the_pages_of_a_resizable_block_to_a_slower_call),
        FIXED(a_block_that_is_being_freed_cannot_be_freed_by_another_thread),
        FIXED(a_recorded_stream_that_has_been_released_is_not_fenced),
        FIXED(a_free_on_a_stream_whose_fence_fails_tries_again),
        FIXED(a_deferred_free_does_not_fence_even_a_registered_stream),
        FIXED(a_free_on_a_stream_outside_a_capture_leaves_the_block_with_the_graph),
        FIXED(a_pinned_blocks_fence_that_fails_gets_a_second_try_with_no_question_asked),
        FIXED(the_last_512_bytes_of_a_small_segment_are_a_block_of_their_own),
        FIXED(a_block_that_was_born_beside_a_capture_and_recorded_in_it_stays_with_the_graph),
        FIXED(a_free_warns_of_a_registered_streams_capture_that_was_not_announced),
        FIXED(a_capture_that_a_threads_first_free_joins_keeps_what_it_frees_on_another_device),
        FIXED(a_capture_that_ends_while_a_free_looks_at_it_leaves_no_record),
        FIXED(a_synchronous_free_gives_a_resizable_blocks_pages_back_at_once),
        FIXED(a_free_on_a_stream_tries_no_fence_once_it_finds_the_driver_shutting_down),
        FIXED(giving_a_resizable_block_back_leaves_the_rest_of_the_cache_alone),
    };
    return run_isolated(tests);
}
