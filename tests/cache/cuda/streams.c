/* Memory that several streams use, and streams that come and go. */
#include "api/process.h"
#include "cache/cuda/rig.h"
#include "cache/types.h"

TEST(a_stream_reuses_its_block_with_only_cheap_queries)
{
    start(GIB);
    CUstream stream = new_stream();
    void *first = churn(8 * MIB, stream);
    fake_cuda_clear_calls();
    assert_ptr_equal(churn(8 * MIB, stream), first);
    assert_int_equal(fake_cuda_calls(NULL),
                     fake_cuda_calls("cuStreamIsCapturing") + fake_cuda_calls("cuStreamGetId"));
    assert_false(fake_cuda_stream_is_idle(stream));
    assert_all_returns();
}

TEST(a_record_covers_work_queued_after_it)
{
    start(GIB);
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer shared = take(32 * MIB, own);
    share(shared, own, other);
    fake_cuda_finish_all();
    touch(shared, other);
    assert_ok(vrk_free(shared.pointer));
    assert_ptr_not_equal(take(32 * MIB, own).pointer, shared.pointer);
    fake_cuda_finish_stream(other);
    assert_ptr_equal(take(32 * MIB, own).pointer, shared.pointer);
}

TEST(a_free_on_another_stream_follows_that_stream)
{
    start(GIB);
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer shared = take(32 * MIB, own);
    touch(shared, other);
    assert_ok(vrk_free_on_stream(shared.pointer, other));
    assert_cu(cuStreamDestroy(other));
    assert_ptr_not_equal(take(32 * MIB, own).pointer, shared.pointer);
    fake_cuda_finish_all();
    assert_ptr_equal(take(32 * MIB, own).pointer, shared.pointer);
}

TEST(a_stalled_stream_holds_up_only_its_own_block)
{
    start(80 * GIB);
    CUstream own = new_stream();
    CUstream stalled = new_stream();
    CUstream brisk = new_stream();
    buffer stuck = take(64 * MIB, own);
    fake_cuda_stall(stalled);
    share(stuck, own, stalled);
    assert_ok(vrk_free(stuck.pointer));
    for (int i = 0; i < 1000; i++) {
        buffer passing = take(64 * MIB, own);
        share(passing, own, brisk);
        assert_ok(vrk_free(passing.pointer));
        fake_cuda_finish_stream(brisk);
    }
    churn(64 * MIB, own);
    assert_int_equal(vrk_max_memory_reserved(0), 128 * MIB);
    assert_int_equal(stats_of(0).active.all.current, 1);
    assert_int_equal(fake_cuda_count_live().events, 2); /* one is pending, and one is used again */
}

TEST(a_marked_last_use_spares_the_wait_for_later_work)
{
    start(80 * GIB);
    CUstream own = new_stream();
    CUstream other = new_stream();
    for (int i = 0; i < 20; i++) {
        buffer brief = take(256 * MIB, own);
        order_after(other, own);
        touch(brief, other);
        assert_ok(vrk_mark_last_use(brief.pointer, other));
        fake_cuda_stall(other);
        assert_ok(vrk_free(brief.pointer));
    }
    assert_in_range(vrk_max_memory_reserved(0), 256 * MIB, 512 * MIB);
}

TEST(a_record_after_a_mark_overrides_it)
{
    start(GIB);
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer shared = take(32 * MIB, own);
    assert_ok(vrk_mark_last_use(shared.pointer, other));
    share(shared, own, other);
    assert_ok(vrk_free(shared.pointer));
    assert_ptr_not_equal(take(32 * MIB, own).pointer, shared.pointer);
}

TEST(a_handle_that_comes_back_is_a_new_stream)
{
    start(GIB);
    CUstream first = new_stream();
    void *busy = churn(32 * MIB, first);
    assert_cu(cuStreamDestroy(first));
    assert_ptr_equal(new_stream(), first);
    assert_ptr_not_equal(churn(32 * MIB, first), busy);
    assert_cu(cuStreamDestroy(first));
    assert_all_returns();
}

TEST(a_released_stream_may_die_before_the_free)
{
    start(GIB);
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer shared = take(32 * MIB, own);
    share(shared, own, other);
    assert_ok(vrk_release_stream(other));
    assert_cu(cuStreamDestroy(other));
    assert_ok(vrk_free(shared.pointer));
    assert_ptr_not_equal(take(32 * MIB, own).pointer, shared.pointer);
    fake_cuda_finish_all();
    assert_ptr_equal(take(32 * MIB, own).pointer, shared.pointer);
}

TEST(a_released_stream_that_is_used_again_is_busy_again)
{
    start(GIB);
    CUstream stream = new_stream();
    churn(32 * MIB, stream);
    assert_ok(vrk_release_stream(stream));
    fake_cuda_finish_all();
    take(KIB, new_stream());
    void *busy = churn(32 * MIB, stream);
    assert_ptr_not_equal(take(32 * MIB, new_stream()).pointer, busy);
}

TEST(retired_streams_strand_nothing)
{
    start(80 * GIB);
    for (int i = 0; i < 16; i++) {
        CUstream stream = new_stream();
        churn(GIB, stream);
        vrk_stream_stats stats = {.struct_size = sizeof stats};
        assert_ok(vrk_get_stream_stats(stream, &stats));
        assert_int_equal(stats.cached_bytes, GIB);
        assert_cu(cuStreamSynchronize(stream));
        assert_ok(vrk_release_stream(stream));
        assert_cu(cuStreamDestroy(stream));
    }
    assert_int_equal(vrk_max_memory_reserved(0), GIB);
}

TEST(a_segment_passes_between_live_streams_once_proven_idle)
{
    start(80 * GIB);
    CUstream giver = new_stream();
    CUstream taker = new_stream();
    void *offered = churn(32 * MIB, giver);
    assert_ptr_not_equal(take(32 * MIB, taker).pointer, offered);
    take(KIB, giver);
    assert_ptr_not_equal(take(32 * MIB, taker).pointer, offered);
    fake_cuda_finish_stream(giver);
    assert_ptr_equal(take(32 * MIB, taker).pointer, offered);
}

/* With a warm cache nothing ever grows, so growth cannot be what clears old records away. */
TEST(passing_streams_leave_no_records_behind)
{
    start(GIB);
    for (int i = 0; i < 500; i++) {
        CUstream own = new_stream();
        CUstream guest = new_stream();
        buffer shared = take(32 * MIB, own);
        share(shared, own, guest);
        assert_ok(vrk_free(shared.pointer));
        assert_ok(vrk_release_stream(own));
        assert_cu(cuStreamDestroy(own));
        assert_cu(cuStreamDestroy(guest));
        fake_cuda_finish_all();
    }
    assert_int_equal(vrk_max_memory_reserved(0), 32 * MIB);
    assert_in_range(count_records(), 1, 100);
}

TEST(marks_that_nothing_polls_do_not_pile_events_up)
{
    start(GIB);
    CUstream other = new_stream();
    buffer kept = take(MIB, NULL);
    for (int i = 0; i < 500; i++) {
        assert_ok(vrk_mark_last_use(kept.pointer, other));
    }
    assert_in_range(fake_cuda_count_live().events, 0, 100);
}

static vrk_driver_ops real_ops;
static pthread_t releaser;

static void *release_it(void *stream)
{
    assert_ok(vrk_release_stream(stream));
    assert_cu(cuStreamDestroy(stream));
    return NULL;
}

static bool some_stream_is_released(vrk_cache *cache)
{
    bool is_released = false;
    vrk_lock_acquire(&cache->lock);
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        is_released |= stream->is_released;
    }
    vrk_lock_release(&cache->lock);
    return is_released;
}

static vrk_status ask_during_a_release(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                       vrk_stream_facts *facts)
{
    driver->ops.ask_capture = real_ops.ask_capture;
    assert_int_equal(pthread_create(&releaser, NULL, release_it, stream), 0);
    for (unsigned round = 0; !some_stream_is_released(vrk_process_allocator()->caches); round++) {
        vrk_pause(round);
    }
    return real_ops.ask_capture(driver, context, stream, facts);
}

/* A free that cannot record its event looks at the stream again. */
TEST(a_free_under_way_does_not_undo_a_release)
{
    start(GIB);
    CUstream other = new_stream();
    buffer first = take(MIB, NULL);
    buffer second = take(MIB, NULL);
    share(first, NULL, other);
    share(second, NULL, other);
    vrk_driver_ops *ops = &vrk_process_allocator()->driver->ops;
    real_ops = *ops;
    ops->ask_capture = ask_during_a_release;
    fake_cuda_fail("cuEventCreate", 1, true, CUDA_ERROR_UNKNOWN);
    assert_ok(vrk_free(first.pointer));
    fake_cuda_clear_faults();
    assert_int_equal(pthread_join(releaser, NULL), 0);
    assert_ok(vrk_free(second.pointer));
    assert_all_returns();
}

int run_stream_tests(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(a_stream_reuses_its_block_with_only_cheap_queries),
        BOTH_MODES(a_record_covers_work_queued_after_it),
        BOTH_MODES(a_free_on_another_stream_follows_that_stream),
        BOTH_MODES(a_stalled_stream_holds_up_only_its_own_block),
        BOTH_MODES(a_marked_last_use_spares_the_wait_for_later_work),
        FIXED(a_record_after_a_mark_overrides_it),
        BOTH_MODES(a_handle_that_comes_back_is_a_new_stream),
        BOTH_MODES(a_released_stream_may_die_before_the_free),
        BOTH_MODES(a_released_stream_that_is_used_again_is_busy_again),
        FIXED(a_free_under_way_does_not_undo_a_release),
        BOTH_MODES(retired_streams_strand_nothing),
        FIXED(a_segment_passes_between_live_streams_once_proven_idle),
        BOTH_MODES(passing_streams_leave_no_records_behind),
        FIXED(marks_that_nothing_polls_do_not_pile_events_up),
    };
    return run_isolated(tests);
}
