/* max_reserved_ratio, aliases, and waiting for a neighbour. */
#include "cache/cuda/rig.h"

#include <pthread.h>
#include <unistd.h>

#define RATIO(test) CASE_WITH(test, "", "max_reserved_ratio:1.1")
#define ALIASES(test) \
    CASE_WITH(test, "_aliases", "max_reserved_ratio:1.01,expandable_segments:True")

static size_t waits(void)
{
    return fake_cuda_calls("cuEventSynchronize") + fake_cuda_calls("cuCtxSynchronize") +
           fake_cuda_calls("cuStreamSynchronize");
}

/* Leaves three holes of 128 MiB, whose work is pending, between three live blocks. */
static void make_holes(CUstream stream, buffer kept[3])
{
    void *holes[3];
    for (int i = 0; i < 3; i++) {
        holes[i] = take(128 * MIB, stream).pointer;
        kept[i] = take(32 * MIB, stream);
    }
    for (int i = 0; i < 3; i++) {
        assert_ok(vrk_free(holes[i]));
    }
}

TEST(holes_serve_a_larger_request)
{
    start(80 * GIB);
    CUstream stream = new_stream();
    buffer kept[3];
    make_holes(stream, kept);
    bool expands = info_of(kept[0].pointer).expandable;
    buffer large = take(400 * MIB, stream);
    assert_int_equal(vrk_max_memory_reserved(0), 496 * MIB);
    assert_int_equal(waits(), expands ? 0 : 1);
    assert_consistent();
    assert_ok(vrk_free(large.pointer));
    fake_cuda_clear_calls();
    churn(300 * MIB, stream);
    churn(400 * MIB, stream);
    assert_int_equal(fake_cuda_calls("cuMemMap") + fake_cuda_calls("cuMemAlloc") + waits(), 0);
    for (int i = 0; i < 3; i++) {
        assert_ok(vrk_free(kept[i].pointer));
    }
    assert_all_returns();
}

TEST(nothing_changes_during_a_capture)
{
    start(80 * GIB);
    CUstream stream = new_stream(), captured = new_stream();
    buffer kept[3];
    make_holes(stream, kept);
    begin_capture(captured);
    churn(KIB, captured);
    take(400 * MIB, stream);
    end_capture(captured);
    assert_int_equal(vrk_memory_reserved(0), 882 * MIB);
    assert_int_equal(waits(), 0);
}

TEST(an_aliased_block_keeps_its_bytes_from_every_other_address)
{
    start(80 * GIB);
    CUstream stream = new_stream(), other = new_stream();
    buffer kept[3];
    make_holes(stream, kept);
    buffer large = take(384 * MIB, stream);
    share(large, stream, other);
    assert_ok(vrk_free(large.pointer));
    take(128 * MIB, stream);
    assert_ok(vrk_trim(0, 600 * MIB));
    take(256 * MIB, stream);
    take(128 * MIB, other);
    assert_consistent();
}

TEST(a_page_leaves_its_aliases_before_it_is_released)
{
    start(GIB);
    CUstream stream = new_stream();
    buffer kept[3];
    make_holes(stream, kept);
    churn(384 * MIB, stream);
    buffer part = take(200 * MIB, stream);
    write_word(part.pointer, 7);
    assert_ok(vrk_empty_cache());
    assert_int_equal(fake_cuda_count_live().device_bytes, vrk_memory_reserved(0));
    assert_in_range(vrk_memory_reserved(0), 296 * MIB, 312 * MIB);
    assert_int_equal(read_word(part.pointer), 7);
    assert_ok(vrk_free(part.pointer));
    take(384 * MIB, stream);
    assert_consistent();
    assert_ok(vrk_release_device(0));
    assert_all_returns();
}

TEST(a_peer_reaches_aliases_old_and_new)
{
    start_on(machine(80 * GIB), 1);
    CUstream remote = new_stream();
    use_device(0);
    buffer kept[3];
    for (int i = 0; i < 2; i++) {
        CUstream stream = new_stream();
        make_holes(stream, kept);
        buffer large = take(384 * MIB, stream);
        assert_ok(vrk_enable_peer_access(0, 1));
        share(large, stream, remote);
    }
    assert_int_equal(vrk_memory_reserved(0), 960 * MIB);
}

TEST(old_aliases_are_unmapped_once_their_work_is_done)
{
    start(80 * GIB);
    CUstream stream = new_stream();
    void *live[24] = {0};
    uint64_t seed = 1;
    for (int i = 0; i < 3000; i++) {
        void **slot = &live[random_below(&seed, VRK_COUNT(live))];
        assert_ok(vrk_free(*slot));
        *slot = take((1 + random_below(&seed, 400)) * MIB, stream).pointer;
        if (i % 20 == 0) {
            fake_cuda_finish_stream(stream);
        }
    }
    assert_true(fake_cuda_calls("cuMemAddressFree") > 0);
    assert_in_range(fake_cuda_count_live().reservations, 2, 80);
    assert_in_range(vrk_max_memory_reserved(0), 1, vrk_max_memory_allocated(0) / 20 * 21);
    assert_int_equal(waits(), 0);
}

TEST(a_full_card_is_served_with_no_wait)
{
    start(480 * MIB);
    configure("max_reserved_ratio:10");
    CUstream stream = new_stream();
    buffer kept[3];
    make_holes(stream, kept);
    take(384 * MIB, stream);
    assert_int_equal(waits() + fake_cuda_calls("cuMemUnmap"), 0);
}

TEST(a_driver_that_will_not_alias_has_pages_released_instead)
{
    start(80 * GIB);
    warning_log warnings;
    gather_warnings(&warnings);
    CUstream stream = new_stream();
    buffer kept[3];
    make_holes(stream, kept);
    fake_cuda_fail("cuMemMap", 3, false, CUDA_ERROR_NOT_SUPPORTED);
    take(200 * MIB, stream);
    assert_contains(warnings.text, "will not map a page twice");
    take(200 * MIB, stream);
    assert_in_range(vrk_memory_reserved(0), 496 * MIB, 512 * MIB);
}

TEST(idle_memory_passes_between_streams)
{
    start(80 * GIB);
    CUstream streams[] = {new_stream(), new_stream(), new_stream()};
    for (size_t i = 0; i < VRK_COUNT(streams); i++) {
        assert_ok(vrk_register_stream(streams[i]));
        churn((i + 1) * 200 * MIB, streams[i]);
    }
    assert_in_range(vrk_max_memory_reserved(0), 600 * MIB, 660 * MIB);
    assert_int_equal(fake_cuda_calls("cuCtxSynchronize"), 0);

    churn(600 * MIB, new_stream());
    CUstream last = new_stream();
    take(300 * MIB, last);
    take(300 * MIB, last);
    assert_in_range(vrk_memory_reserved(0), 600 * MIB, 660 * MIB);
}

static void *let_go_soon(void *unused)
{
    usleep(50000);
    fake_cuda_set_other_processes(0, 0);
    return unused;
}

TEST(a_request_sits_out_a_neighbours_spike)
{
    start(GIB);
    warning_log warnings;
    gather_warnings(&warnings);
    fake_cuda_set_other_processes(0, 800 * MIB);
    assert_int_equal(run_out(400 * MIB, NULL).cause, VRK_OOM_HELD_OUTSIDE);
    configure("wait_for_room_ms:30");
    assert_int_equal(run_out(400 * MIB, NULL).cause, VRK_OOM_HELD_OUTSIDE);
    assert_contains(warnings.text, "wait_for_room_ms");

    /* Waiting for any of these would outlast the test. */
    configure("wait_for_room_ms:3600000,headroom_mb:100");
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_NO_WAIT;
    assert_status(vrk_malloc_ex(&pointer, 400 * MIB, NULL, &options), VRK_ERROR_OUT_OF_MEMORY);
    run_out(2 * GIB, NULL);

    pthread_t neighbour;
    assert_int_equal(pthread_create(&neighbour, NULL, let_go_soon, NULL), 0);
    take(400 * MIB, NULL);
    assert_int_equal(pthread_join(neighbour, NULL), 0);
    run_out(700 * MIB, NULL);
}

TEST(a_hopeless_request_leaves_the_cache_warm)
{
    start(GIB);
    churn(500 * MIB, NULL);
    run_out(2 * GIB, NULL);
    assert_int_equal(vrk_memory_reserved(0), 500 * MIB);
    assert_int_equal(waits(), 0);
}

TEST(a_stream_has_time_to_answer_before_the_context_is_synchronised)
{
    start(80 * GIB);
    CUstream resting = new_stream(), busy = new_stream();
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, NULL));
    churn(500 * MIB, resting);
    take(400 * MIB, busy);
    assert_int_equal(waits(), 0);

    assert_ok(vrk_empty_cache());
    void *outside = take(500 * MIB, resting).pointer;
    assert_ok(vrk_pool_use(pool));
    churn(500 * MIB, resting);
    assert_ok(vrk_free(outside));
    fake_cuda_clear_calls();
    take(900 * MIB, busy);
    assert_int_equal(waits(), 0);
    take(100 * MIB, busy);
    assert_in_range(vrk_memory_reserved(0), 1400 * MIB, 1540 * MIB);
}

TEST(a_reserve_keeps_no_segment_but_its_own)
{
    start(80 * GIB);
    assert_ok(vrk_reserve(20 * MIB, NULL));
    for (size_t size = 100 * MIB; size < GIB; size += 100 * MIB) {
        churn(size, NULL);
    }
    assert_int_equal(vrk_memory_reserved(0), 1020 * MIB);
}

int run_ratio_tests(void)
{
    const struct CMUnitTest tests[] = {
        RATIO(holes_serve_a_larger_request),
        ALIASES(holes_serve_a_larger_request),
        RATIO(nothing_changes_during_a_capture),
        ALIASES(nothing_changes_during_a_capture),
        ALIASES(an_aliased_block_keeps_its_bytes_from_every_other_address),
        ALIASES(a_page_leaves_its_aliases_before_it_is_released),
        ALIASES(a_peer_reaches_aliases_old_and_new),
        ALIASES(old_aliases_are_unmapped_once_their_work_is_done),
        ALIASES(a_full_card_is_served_with_no_wait),
        ALIASES(a_driver_that_will_not_alias_has_pages_released_instead),
        RATIO(idle_memory_passes_between_streams),
        ALIASES(idle_memory_passes_between_streams),
        BOTH_MODES(a_request_sits_out_a_neighbours_spike),
        RATIO(a_hopeless_request_leaves_the_cache_warm),
        RATIO(a_stream_has_time_to_answer_before_the_context_is_synchronised),
        ALIASES(a_stream_has_time_to_answer_before_the_context_is_synchronised),
        RATIO(a_reserve_keeps_no_segment_but_its_own),
    };
    return run_isolated(tests);
}
