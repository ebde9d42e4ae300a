/* Rounding, best fit, splitting and merging in fixed segments. */
#include "support/check.h"

#include <string.h>

TEST(sizes_follow_pytorch)
{
    static const struct {
        const char *settings;
        size_t requested, block, segment;
    } cases[] = {
        {"", 1, 512, 2 * MIB},
        {"", MIB, MIB, 2 * MIB},
        {"", MIB + 1, MIB + 512, 20 * MIB},
        {"", 10 * MIB, 10 * MIB, 10 * MIB},
        {"", 10 * MIB + 1, 10 * MIB + 512, 12 * MIB},
        {"", 11 * MIB, 12 * MIB, 12 * MIB},
        {"large_segment_size_mb:64", 2 * MIB, 2 * MIB, 64 * MIB},
        {"roundup_power2_divisions:4", 1200, 1536, 2 * MIB},
        {"roundup_power2_divisions:[>:2]", 514 * MIB, 768 * MIB, 768 * MIB},
        {"roundup_power2_divisions:[>:1]", 514 * MIB, 1024 * MIB, 1024 * MIB},
        {"roundup_power2_divisions:[256:1,512:2,1024:4,>:8]", 1025 * MIB, 1280 * MIB, 1280 * MIB},
        {"roundup_power2_divisions:[>:1],compat:pytorch", 514 * MIB, 514 * MIB, 514 * MIB},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        configure("driver:sim,%s", cases[i].settings);
        /* The second round takes the fast path. */
        for (int round = 0; round < 2; round++) {
            void *pointer = allocate(cases[i].requested, NULL);
            assert_int_equal(info_of(pointer).allocated_bytes, cases[i].block);
            assert_int_equal(vrk_memory_reserved(0), cases[i].segment);
            assert_ok(vrk_free(pointer));
        }
        assert_ok(vrk_empty_cache());
    }
}

TEST(the_smallest_hole_wins_then_the_oldest_segment)
{
    configure("driver:sim");
    char *holes[3];
    const size_t sizes[] = {6 * MIB, 4 * MIB, 4 * MIB};
    for (size_t i = 0; i < 3; i++) {
        holes[i] = allocate(sizes[i], NULL);
        allocate(20 * MIB - sizes[i], NULL);
    }
    for (size_t i = 3; i-- > 0;) {
        assert_ok(vrk_free(holes[i]));
    }
    assert_ptr_equal(allocate(3 * MIB + 512, NULL), holes[1]);
    assert_ptr_equal(allocate(3 * MIB + 512, NULL), holes[2]);
    assert_ptr_equal(allocate(3 * MIB + 512, NULL), holes[0]);
    assert_consistent();
}

TEST(neighbours_merge_but_segments_do_not)
{
    configure("driver:sim");
    void *blocks[8];
    for (size_t i = 0; i < 8; i++) {
        blocks[i] = allocate(5 * MIB, NULL);
    }
    for (size_t i = 0; i < 8; i++) {
        assert_ok(vrk_free(blocks[i * 3 % 8]));
    }
    assert_ptr_equal(allocate(20 * MIB, NULL), blocks[0]);
    assert_ptr_equal(allocate(20 * MIB, NULL), blocks[4]);
    assert_int_equal(vrk_memory_reserved(0), 40 * MIB);
}

static size_t reserved_after_fragmenting(void)
{
    for (int i = 0; i < 8; i++) {
        assert_ok(vrk_free(allocate(530 * MIB, NULL)));
        allocate(270 * MIB, NULL);
    }
    assert_ok(vrk_empty_cache());
    assert_int_equal(vrk_memory_allocated(0), 2160 * MIB);
    return vrk_memory_reserved(0);
}

TEST(defaults_fragment_as_pytorch_does)
{
    configure("driver:sim");
    assert_int_equal(reserved_after_fragmenting(), 4240 * MIB);
}

TEST(a_split_size_stops_fragmentation)
{
    configure("driver:sim,max_split_size_mb:20");
    assert_int_equal(reserved_after_fragmenting(), 2160 * MIB);
}

TEST(expandable_segments_stop_fragmentation)
{
    configure("driver:sim,expandable_segments:True");
    assert_in_range(reserved_after_fragmenting(), 2160 * MIB, 2176 * MIB);
}

static size_t reserved_after_a_loop_of(size_t size)
{
    for (int i = 0; i < 10; i++) {
        assert_ok(vrk_free(allocate(size, NULL)));
    }
    size_t reserved = vrk_memory_reserved(0);
    assert_ok(vrk_empty_cache());
    return reserved;
}

TEST(a_split_size_is_a_trap_only_for_compat)
{
    configure("driver:sim,max_split_size_mb:20");
    assert_int_equal(reserved_after_a_loop_of(2 * MIB), 20 * MIB);
    configure("max_split_size_mb:128");
    assert_int_equal(reserved_after_a_loop_of(127 * MIB), 128 * MIB);
    configure("compat:pytorch");
    assert_int_equal(reserved_after_a_loop_of(127 * MIB), 1280 * MIB);
}

TEST(an_oversize_block_is_reused_only_within_the_rounding)
{
    configure("driver:sim,max_split_size_mb:64,max_non_split_rounding_mb:40");
    void *large = allocate(200 * MIB, NULL);
    assert_ok(vrk_free(large));
    assert_ptr_not_equal(allocate(160 * MIB, NULL), large);
    assert_ptr_equal(allocate(161 * MIB, NULL), large);
    assert_int_equal(info_of(large).allocated_bytes, 200 * MIB);
    assert_int_equal(stats_of(0).oversize_allocations.current, 2);
    assert_int_equal(stats_of(0).oversize_segments.current, 2);
}

TEST(a_large_segment_may_be_any_size)
{
    configure("driver:sim,large_segment_size_mb:12.3");
    allocate(2 * MIB, NULL);
    assert_consistent();
}

TEST(alignment_is_honoured)
{
    configure("driver:sim");
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    for (options.alignment = 1; options.alignment <= 64 * MIB; options.alignment *= 2) {
        void *pointer;
        allocate(512, NULL);
        assert_ok(vrk_malloc_ex(&pointer, 1000, NULL, &options));
        assert_int_equal((uintptr_t)pointer % options.alignment, 0);
        memset(pointer, 1, 1000);
        assert_consistent();
        assert_ok(vrk_free(pointer));
    }
}

TEST(with_caching_off_each_block_is_a_driver_allocation)
{
    configure("driver:sim,caching:False");
    void *first = allocate(1000, NULL);
    void *second = allocate(3 * MIB, NULL);
    assert_int_equal(vrk_memory_reserved(0), 1024 + 3 * MIB);
    assert_ok(vrk_free(first));
    assert_int_equal(vrk_memory_reserved(0), 3 * MIB);
    assert_ok(vrk_free(second));
    assert_int_equal(vrk_memory_reserved(0), 0);
    assert_int_equal(stats_of(0).num_device_free, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_follow_pytorch),
        cmocka_unit_test(the_smallest_hole_wins_then_the_oldest_segment),
        cmocka_unit_test(neighbours_merge_but_segments_do_not),
        cmocka_unit_test(defaults_fragment_as_pytorch_does),
        cmocka_unit_test(a_split_size_stops_fragmentation),
        cmocka_unit_test(expandable_segments_stop_fragmentation),
        cmocka_unit_test(a_split_size_is_a_trap_only_for_compat),
        cmocka_unit_test(an_oversize_block_is_reused_only_within_the_rounding),
        cmocka_unit_test(a_large_segment_may_be_any_size),
        cmocka_unit_test(alignment_is_honoured),
        cmocka_unit_test(with_caching_off_each_block_is_a_driver_allocation),
    };
    return run_isolated(tests);
}
