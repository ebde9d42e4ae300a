/* What the statistics mean, how they reset, and that threads do not blur them. */
#include "support/check.h"
#include "support/command.h"

#include <pthread.h>
#include <stdlib.h>

#define STREAM_A ((vrk_stream)0x100)
#define STREAM_B ((vrk_stream)0x200)

static void assert_stat(vrk_stat stat, size_t current, size_t peak, size_t allocated, size_t freed)
{
    assert_int_equal(stat.current, current);
    assert_int_equal(stat.peak, peak);
    assert_int_equal(stat.allocated, allocated);
    assert_int_equal(stat.freed, freed);
}

TEST(families_have_pytorchs_meanings)
{
    configure("driver:sim");
    void *small = allocate(1000, NULL);
    void *large = allocate(3 * MIB, NULL);
    allocate(11 * MIB, NULL);
    assert_ok(vrk_free(large));
    assert_ok(vrk_free(small));

    vrk_stats stats = stats_of(0);
    assert_stat(stats.allocation.all, 1, 3, 3, 2);
    assert_stat(stats.allocated_bytes.small_pool, 0, 1024, 1024, 1024);
    assert_stat(stats.allocated_bytes.large_pool, 11 * MIB, 14 * MIB, 14 * MIB, 3 * MIB);
    assert_stat(stats.requested_bytes.all, 11 * MIB, 14 * MIB + 1000, 14 * MIB + 1000,
                3 * MIB + 1000);
    assert_stat(stats.reserved_bytes.all, 22 * MIB, 22 * MIB, 22 * MIB, 0);
    assert_stat(stats.segment.small_pool, 1, 1, 1, 0);
    assert_stat(stats.inactive_split.large_pool, 2, 2, 2, 0);
    assert_stat(stats.inactive_split_bytes.large_pool, 9 * MIB, 17 * MIB, 20 * MIB, 11 * MIB);
    assert_stat(stats.inactive_split.small_pool, 0, 1, 1, 1);
    assert_int_equal(stats.num_device_alloc, 2);
    assert_int_equal(stats.max_split_size, -1);
    assert_int_equal(vrk_max_memory_allocated(0), 14 * MIB + 1024);
}

TEST(a_block_that_waits_is_active_but_not_allocated)
{
    configure("driver:sim");
    void *pointer = allocate(20 * MIB - 1, STREAM_A);
    assert_ok(vrk_record_stream(pointer, STREAM_B));
    assert_ok(vrk_free(pointer));
    assert_int_equal(stats_of(0).allocated_bytes.all.current, 0);
    assert_int_equal(stats_of(0).active_bytes.all.current, 20 * MIB);
    assert_int_equal(stats_of(0).requested_bytes.all.current, 20 * MIB - 1);
    assert_ptr_equal(allocate(20 * MIB, STREAM_A), pointer);
    assert_stat(stats_of(0).active.all, 1, 1, 2, 1);
}

TEST(active_figures_stay_exact_as_blocks_start_and_stop_waiting)
{
    configure("driver:sim");
    assert_ok(vrk_free(allocate(30 * MIB, STREAM_A)));
    assert_ok(vrk_free_on_stream(allocate(20 * MIB, STREAM_A), STREAM_B));
    assert_ok(vrk_free(allocate(8 * MIB, STREAM_A)));
    assert_stat(stats_of(0).active_bytes.all, 20 * MIB, 30 * MIB, 58 * MIB, 38 * MIB);
    assert_ok(vrk_reset_peak_stats(0));
    assert_ok(vrk_reset_accumulated_stats(0));
    assert_ok(vrk_free(allocate(8 * MIB, STREAM_A)));
    assert_ok(vrk_empty_cache());
    allocate(20 * MIB, STREAM_A);
    assert_stat(stats_of(0).active_bytes.all, 20 * MIB, 28 * MIB, 28 * MIB, 28 * MIB);
    allocate(20 * MIB, STREAM_A);
    assert_stat(stats_of(0).active_bytes.large_pool, 40 * MIB, 40 * MIB, 48 * MIB, 28 * MIB);
}

TEST(resets_touch_only_their_own_fields)
{
    configure("driver:sim");
    allocate(20 * MIB, NULL);
    assert_ok(vrk_free(allocate(40 * MIB, NULL)));
    assert_ok(vrk_empty_cache());
    assert_ok(vrk_reset_accumulated_stats(0));
    assert_stat(stats_of(0).reserved_bytes.all, 20 * MIB, 60 * MIB, 0, 0);
    assert_int_equal(stats_of(0).num_device_free + stats_of(0).num_sync_all_streams, 0);

    assert_ok(vrk_free(allocate(10 * MIB, NULL)));
    assert_ok(vrk_reset_peak_stats(0));
    assert_stat(stats_of(0).allocated_bytes.large_pool, 20 * MIB, 20 * MIB, 10 * MIB, 10 * MIB);
    assert_int_equal(vrk_max_memory_reserved(0), 30 * MIB);
}

TEST(devices_are_counted_and_emptied_apart)
{
    configure("driver:sim,sim_devices:2");
    for (int device = 0; device < 2; device++) {
        assert_ok(vrk_sim_set_device(device));
        void *pointer = allocate((size_t)(device + 1) * 20 * MIB, NULL);
        assert_int_equal(info_of(pointer).device, device);
        assert_ok(vrk_free(pointer));
    }
    assert_ok(vrk_empty_device_cache(0));
    assert_int_equal(vrk_memory_reserved(0), 0);
    assert_int_equal(vrk_memory_reserved(1), 40 * MIB);
}

TEST(the_summary_and_the_json_agree)
{
    configure("driver:sim");
    allocate(3 * MIB, STREAM_A);
    char *text;
    assert_ok(vrk_format_stats(&text, 0, VRK_FORMAT_TABLE));
    assert_contains(text, "simulated");
    assert_contains(text, "3.00 MiB");
    assert_contains(text, "17.00 MiB");
    free(text);

    assert_ok(vrk_format_stats(&text, 0, VRK_FORMAT_JSON));
    json_t *json = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    json_t *stream = json_array_get(json_object_get(json, "streams"), 0);
    json_t *allocated = json_object_get(json_object_get(json, "allocated_bytes"), "large_pool");
    assert_int_equal(json_count(allocated, "peak"), 3 * MIB);
    assert_int_equal(json_count(stream, "stream"), (uintptr_t)STREAM_A);
    assert_int_equal(json_count(stream, "cached_bytes"), 17 * MIB);
    json_decref(json);
    free(text);
}

TEST(an_older_or_newer_struct_gets_what_it_knows)
{
    configure("driver:sim");
    allocate(512, NULL);
    vrk_stats older = {.struct_size = offsetof(vrk_stats, active_bytes), .num_ooms = 7};
    assert_ok(vrk_get_stats(0, &older));
    assert_int_equal(older.allocated_bytes.all.current, 512);
    assert_int_equal(older.num_ooms, 7);

    struct {
        vrk_stats known;
        int64_t added;
    } newer = {.known.struct_size = sizeof newer, .added = 7};
    assert_ok(vrk_get_stats(0, &newer.known));
    assert_int_equal(newer.added, 0);
}

enum {
    THREADS = 4,
    ROUNDS = 5000,
    HELD = 3
};

static pthread_barrier_t all_hold_their_blocks;

/* Gives NULL if all went well: cmocka cannot fail a test from another thread. */
static void *churn(void *stream)
{
    bool failed = false;
    for (int round = 0; round < ROUNDS; round++) {
        void *held[HELD];
        for (int i = 0; i < HELD; i++) {
            failed |= vrk_malloc(&held[i], 4096, stream) != VRK_OK;
        }
        if (round == ROUNDS / 2) {
            pthread_barrier_wait(&all_hold_their_blocks);
        }
        for (int i = 0; i < HELD; i++) {
            failed |= vrk_free(held[i]) != VRK_OK;
        }
    }
    return failed ? &all_hold_their_blocks : NULL;
}

TEST(totals_and_peaks_are_exact_under_threads)
{
    configure("driver:sim");
    pthread_t threads[THREADS];
    pthread_barrier_init(&all_hold_their_blocks, NULL, THREADS);
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, churn, i % 2 ? STREAM_A : NULL), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        void *failure;
        pthread_join(threads[i], &failure);
        assert_null(failure);
    }
    size_t peak = (size_t)THREADS * HELD;
    assert_stat(stats_of(0).allocation.all, 0, peak, peak * ROUNDS, peak * ROUNDS);
    assert_int_equal(vrk_max_memory_allocated(0), peak * 4096);
    assert_consistent();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(families_have_pytorchs_meanings),
        cmocka_unit_test(a_block_that_waits_is_active_but_not_allocated),
        cmocka_unit_test(active_figures_stay_exact_as_blocks_start_and_stop_waiting),
        cmocka_unit_test(resets_touch_only_their_own_fields),
        cmocka_unit_test(devices_are_counted_and_emptied_apart),
        cmocka_unit_test(the_summary_and_the_json_agree),
        cmocka_unit_test(an_older_or_newer_struct_gets_what_it_knows),
        cmocka_unit_test(totals_and_peaks_are_exact_under_threads),
    };
    return run_isolated(tests);
}
