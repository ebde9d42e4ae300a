/* A device that is full: what is waited for, what is not, and what is said. */
#include "api/process.h"
#include "cache/cuda/rig.h"
#include "cache/types.h"

TEST(it_waits_for_a_pending_block_rather_than_fail)
{
    fake_cuda_config config = machine(GIB);
    config.finish_after_queries = 10;
    start_on(config, 0);
    CUstream own = new_stream();
    CUstream busy = new_stream();
    churn(1000 * MIB, own);
    buffer x = take(600 * MIB, own);
    take(400 * MIB, own);
    fake_cuda_work use = share(x, own, busy);
    assert_ok(vrk_free(x.pointer));
    assert_ptr_equal(take(600 * MIB, own).pointer, x.pointer);
    assert_true(fake_cuda_is_finished(use));
    assert_int_equal(stats_of(0).num_ooms, 0);
}

TEST(an_idle_private_pool_gives_way)
{
    start(80 * GIB);
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, "private"));
    assert_ok(vrk_pool_use(pool));
    churn(60 * GIB, NULL);
    assert_int_equal(info_of(take(70 * GIB, NULL).pointer).pool, pool);
}

TEST(it_waits_for_the_sooner_stream_alone)
{
    start(512 * MIB);
    CUstream own = new_stream();
    CUstream slow = new_stream();
    CUstream soon = new_stream();
    buffer on_slow = take(256 * MIB, own);
    buffer on_soon = take(256 * MIB, own);
    fake_cuda_stall(slow);
    share(on_slow, own, slow);
    share(on_soon, own, soon);
    assert_ok(vrk_free(on_slow.pointer));
    assert_ok(vrk_free(on_soon.pointer));

    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_NO_WAIT;
    assert_status(vrk_malloc_ex(&pointer, 256 * MIB, own, &options), VRK_ERROR_OUT_OF_MEMORY);
    assert_false(fake_cuda_stream_is_idle(soon));

    fake_cuda_finish_after_queries(soon, 8);
    assert_ptr_equal(take(256 * MIB, own).pointer, on_soon.pointer);
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 0);
}

TEST(a_destroyed_streams_cache_comes_back_under_pressure)
{
    start(GIB);
    CUstream gone = new_stream();
    churn(600 * MIB, gone);
    assert_cu(cuStreamDestroy(gone));
    take(700 * MIB, NULL);
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 1);
}

TEST(without_context_sync_only_fences_free_memory)
{
    start(GIB);
    configure("context_sync:False");
    CUstream other = new_stream();
    churn(600 * MIB, other);
    assert_int_equal(run_out(700 * MIB, NULL).cause, VRK_OOM_BUSY);
    assert_ok(vrk_empty_cache());
    assert_ok(vrk_release_stream(other));
    take(700 * MIB, NULL);
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 0);
}

TEST(a_recovered_shortage_leaves_no_error_and_no_noise)
{
    start(GIB);
    warning_log warnings;
    gather_warnings(&warnings);
    churn(600 * MIB, NULL);
    churn(700 * MIB, NULL);
    assert_string_equal(vrk_last_error(), "");
    run_out(2 * GIB, NULL);
    for (size_t below = 0; below < 4 * MIB; below = below * 8 + 1) {
        assert_int_equal(run_out(SIZE_MAX - below, NULL).cause, VRK_OOM_LARGER_THAN_DEVICE);
    }
    churn(900 * MIB, NULL);
    assert_cu(cuCtxSynchronize());
    assert_int_equal(warnings.count, 0);
}

static bool free_the_hoard(const vrk_oom_info *info, int attempt, void *hoard)
{
    assert_int_equal(info->requested_bytes, 700 * MIB);
    if (attempt == 2) {
        run_out(800 * MIB, NULL);
        assert_ok(vrk_free(hoard));
    }
    return attempt <= 2;
}

TEST(the_callback_can_free_memory_and_ask_for_a_retry)
{
    start(GIB);
    vrk_set_oom_callback(free_the_hoard, take(600 * MIB, new_stream()).pointer);
    take(700 * MIB, NULL);
    assert_int_equal(stats_of(0).num_ooms, 1); /* the one inside the callback */
    vrk_set_oom_callback(free_the_hoard, NULL);
    run_out(700 * MIB, NULL);
}

static void check_no_lock_is_held(const char *function, void *calls)
{
    ++*(size_t *)calls;
    for (vrk_cache *cache = vrk_process_allocator()->caches; cache; cache = cache->next) {
        if (!vrk_lock_try(&cache->lock)) {
            fail_msg("%s is called under a cache's lock", function);
        }
        vrk_lock_release(&cache->lock);
    }
}

TEST(no_cache_lock_is_held_in_a_call_that_can_block)
{
    fake_cuda_config config = machine(GIB);
    config.finish_after_queries = 10;
    start_on(config, 0);
    CUstream own = new_stream();
    CUstream other = new_stream();
    churn(MIB, own);
    size_t calls = 0;
    fake_cuda_set_blocking_hook(check_no_lock_is_held, &calls);
    for (int kind = VRK_MEMORY_DEVICE; kind <= VRK_MEMORY_MANAGED; kind++) {
        buffer shared = take_kind(600 * MIB, own, (vrk_memory_kind)kind);
        share(shared, own, other);
        assert_ok(vrk_free(shared.pointer));
        assert_ok(vrk_free_sync(take_kind(700 * MIB, other, (vrk_memory_kind)kind).pointer));
    }
    assert_ok(vrk_enable_peer_access(0, 1));
    churn(800 * MIB, own);
    churn(900 * MIB, own);
    begin_capture(own);
    churn(8 * MIB, own);
    destroy_graph(end_capture(own));
    assert_all_returns();
    take(MIB, own);
    assert_ok(vrk_release_device(0));
    assert_true(calls > 10);
}

int run_pressure_tests(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(it_waits_for_a_pending_block_rather_than_fail),
        BOTH_MODES(an_idle_private_pool_gives_way),
        BOTH_MODES(it_waits_for_the_sooner_stream_alone),
        BOTH_MODES(a_destroyed_streams_cache_comes_back_under_pressure),
        BOTH_MODES(without_context_sync_only_fences_free_memory),
        BOTH_MODES(a_recovered_shortage_leaves_no_error_and_no_noise),
        BOTH_MODES(the_callback_can_free_memory_and_ask_for_a_retry),
        BOTH_MODES(no_cache_lock_is_held_in_a_call_that_can_block),
    };
    return run_isolated(tests);
}
