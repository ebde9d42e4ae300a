/* What happens when memory is short, and what the message says when it runs out. */
#include "modes.h"

#include <string.h>

#define STREAM_A ((vrk_stream)0x100)

TEST(idle_memory_is_released_before_failing)
{
    configure("driver:sim,sim_capacity_mb:1024");
    assert_ok(vrk_free(allocate(600 * MIB, STREAM_A)));
    allocate(700 * MIB, NULL);
    assert_int_equal(stats_of(0).num_alloc_retries, 1);
    assert_int_equal(stats_of(0).num_ooms, 0);
    assert_string_equal(vrk_last_error(), "");
}

TEST(a_smaller_segment_is_tried_before_failing)
{
    configure("driver:sim,sim_capacity_mb:104");
    allocate(100 * MIB, NULL);
    allocate(3 * MIB, NULL);
    assert_int_equal(vrk_memory_reserved(0), 104 * MIB);
}

TEST(compat_fails_where_pytorch_does)
{
    configure("driver:sim,sim_capacity_mb:104,compat:pytorch");
    allocate(100 * MIB, NULL);
    run_out(3 * MIB, NULL);
}

TEST(an_oversize_hole_is_used_before_failing)
{
    configure("driver:sim,sim_capacity_mb:200");
    assert_ok(vrk_free(allocate(200 * MIB, NULL)));
    allocate(30 * MIB, NULL);
    configure("max_split_size_mb:64");
    allocate(30 * MIB, NULL);
    allocate(70 * MIB, NULL);
    assert_int_equal(vrk_memory_allocated(0), 130 * MIB);
}

TEST(the_garbage_threshold_works_with_no_fraction)
{
    configure("driver:sim,sim_capacity_mb:1000,garbage_collection_threshold:0.5");
    void *blocks[3];
    for (size_t i = 0; i < 3; i++) {
        blocks[i] = allocate(200 * MIB, NULL);
    }
    for (size_t i = 0; i < 3; i++) {
        assert_ok(vrk_free(blocks[i]));
    }
    allocate(300 * MIB, NULL);
    assert_in_range(vrk_max_memory_reserved(0), 300 * MIB, 600 * MIB);
}

TEST(the_oldest_garbage_goes_first)
{
    configure("driver:sim,sim_capacity_mb:1000,garbage_collection_threshold:0.5");
    void *newer = allocate(100 * MIB, NULL);
    assert_ok(vrk_free(allocate(120 * MIB, NULL)));
    assert_ok(vrk_free(newer));
    allocate(300 * MIB, NULL);
    assert_int_equal(vrk_memory_reserved(0), 400 * MIB);
}

TEST(trimming_stops_at_its_target)
{
    configure("driver:sim");
    void *blocks[10];
    for (size_t i = 0; i < 10; i++) {
        blocks[i] = allocate(32 * MIB, NULL);
    }
    for (size_t i = 1; i < 10; i++) {
        assert_ok(vrk_free(blocks[i]));
    }
    assert_ok(vrk_trim(0, 128 * MIB));
    assert_int_equal(vrk_memory_reserved(0), 128 * MIB);
    assert_ok(vrk_trim(0, MIB));
    assert_int_equal(vrk_memory_reserved(0), 32 * MIB);
}

/* The message has its own advice, the facts, and no other cause's advice. */
static void assert_diagnosis(vrk_oom_info info, vrk_oom_cause cause, size_t requested)
{
    static const char *const advice[] = {
        [VRK_OOM_LARGER_THAN_DEVICE] = "split the work",
        [VRK_OOM_LIMIT] = "Raise the limit",
        [VRK_OOM_FRAGMENTATION] = "fragmentation",
        [VRK_OOM_HELD_OUTSIDE] = "another process",
        [VRK_OOM_FULL] = "look for a leak",
    };
    assert_int_equal(info.cause, cause);
    assert_int_equal(info.requested_bytes, requested);
    for (size_t i = 1; i < VRK_COUNT(advice); i++) {
        check_contains(vrk_last_error(), advice[i], i == cause, __FILE__, __LINE__);
    }
    const struct {
        const char *before;
        size_t bytes;
        const char *after;
    } facts[] = {{"allocate ", requested, ""},
                 {"", info.device_total_bytes, " in all"},
                 {"", info.device_free_bytes, " free"},
                 {"", info.outside_bytes, " in use outside"},
                 {"", vrk_memory_allocated(0), " allocated"},
                 {"", vrk_memory_reserved(0) - vrk_memory_allocated(0), " cached"},
                 {"largest free block is ", info.largest_free_block_bytes, ""}};
    for (size_t i = 0; i < VRK_COUNT(facts); i++) {
        char phrase[96];
        snprintf(phrase, sizeof phrase, "%s%s%s", facts[i].before, vrk_bytes(facts[i].bytes).text,
                 facts[i].after);
        assert_contains(vrk_last_error(), phrase);
    }
    assert_int_equal(stats_of(0).num_ooms, 1);
    assert_consistent();
}

TEST(a_request_larger_than_the_device_is_named)
{
    configure("driver:sim,sim_capacity_mb:1024");
    assert_ok(vrk_free(allocate(100 * MIB, NULL)));
    vrk_oom_info info = run_out(2 * GIB + 1, NULL);
    assert_diagnosis(info, VRK_OOM_LARGER_THAN_DEVICE, 2 * GIB + 1);
    assert_int_equal(info.largest_free_block_bytes, 100 * MIB);
}

TEST(our_limit_is_named_apart_from_outside_use)
{
    configure("driver:sim,sim_capacity_mb:11G,sim_outside_mb:1G,per_process_memory_fraction:0.5");
    for (int i = 0; i < 56; i++) {
        allocate(100 * MIB, NULL);
    }
    vrk_oom_info info = run_out(100 * MIB, NULL);
    assert_diagnosis(info, VRK_OOM_LIMIT, 100 * MIB);
    assert_int_equal(info.limit_bytes, 11 * GIB / 2);
    assert_int_equal(info.outside_bytes, GIB);
    assert_contains(vrk_last_error(), "per_process_memory_fraction");
    configure("memory_limit_mb:1G");
    run_out(MIB, NULL);
    assert_contains(vrk_last_error(), "1.00 GiB, set by memory_limit_mb");
}

TEST(fragmentation_is_named_with_a_cure_for_the_mode)
{
    configure("driver:sim,sim_capacity_mb:160");
    assert_ok(vrk_free(allocate(160 * MIB, NULL)));
    void *blocks[40];
    for (size_t i = 0; i < 40; i++) {
        blocks[i] = allocate(4 * MIB, NULL);
    }
    for (size_t i = 0; i < 40; i += 2) {
        assert_ok(vrk_free(blocks[i]));
    }
    vrk_oom_info info = run_out(5 * MIB, NULL);
    assert_diagnosis(info, VRK_OOM_FRAGMENTATION, 5 * MIB);
    assert_int_equal(info.largest_free_block_bytes, 4 * MIB);
    bool is_expandable = info_of(blocks[1]).expandable;
    assert_contains(vrk_last_error(),
                    is_expandable ? "page_size_mb:2" : "expandable_segments:True");
    assert_lacks(vrk_last_error(), is_expandable ? "expandable_segments:True" : "page_size_mb");
}

TEST(memory_held_outside_is_named)
{
    configure("driver:sim,sim_capacity_mb:1024,sim_outside_mb:900");
    allocate(MIB, NULL);
    assert_diagnosis(run_out(200 * MIB, NULL), VRK_OOM_HELD_OUTSIDE, 200 * MIB);
}

TEST(a_full_device_is_named)
{
    configure("driver:sim,sim_capacity_mb:1024,sim_outside_mb:24");
    allocate(1000 * MIB, NULL);
    assert_diagnosis(run_out(2 * MIB, NULL), VRK_OOM_FULL, 2 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_BOTH_MODES(idle_memory_is_released_before_failing),
        IN_BOTH_MODES(a_smaller_segment_is_tried_before_failing),
        cmocka_unit_test(compat_fails_where_pytorch_does),
        cmocka_unit_test(an_oversize_hole_is_used_before_failing),
        IN_BOTH_MODES(the_garbage_threshold_works_with_no_fraction),
        cmocka_unit_test(the_oldest_garbage_goes_first),
        IN_BOTH_MODES(trimming_stops_at_its_target),
        IN_BOTH_MODES(a_request_larger_than_the_device_is_named),
        IN_BOTH_MODES(our_limit_is_named_apart_from_outside_use),
        IN_BOTH_MODES(fragmentation_is_named_with_a_cure_for_the_mode),
        IN_BOTH_MODES(memory_held_outside_is_named),
        IN_BOTH_MODES(a_full_device_is_named),
    };
    return run_isolated(tests);
}
