/* Debug mode, where the host can play the part of a faulty kernel. */
#include "api/process.h"
#include "cache/types.h"
#include "suite.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static warning_log warnings;

static void start(const char *settings)
{
    gather_warnings(&warnings);
    configure("driver:sim,debug:True,%s", settings);
}

IN_STACKS static unsigned char *make_buffer(size_t size)
{
    void *pointer;
    assert_ok(vrk_malloc(&pointer, size, NULL));
    return pointer;
}

IN_STACKS static vrk_status drop_buffer(void *pointer)
{
    return vrk_free(pointer);
}

static size_t faults(void)
{
    size_t count;
    assert_ok(vrk_check_memory(&count));
    return count;
}

static void assert_names_both_sites(const char *text)
{
    assert_contains(text, "allocated\n    in make_buffer (");
    assert_contains(text, "freed\n    in drop_buffer (");
}

int allocate_at_line_4(void **pointer);
int allocate_at_line_5(void **pointer);

TEST(sites_give_the_file_and_line_where_the_binary_has_them)
{
    start("");
    for (int version = 4; version <= 5; version++) {
        void *pointer;
        char expected[64];
        char text[4096];
        snprintf(expected, sizeof expected, "tests/record/lines.c:%d, ",
                 (version == 4 ? allocate_at_line_4 : allocate_at_line_5)(&pointer));
        assert_ok(vrk_describe_address(pointer, text, sizeof text));
        assert_contains(text, expected);
        assert_contains(text, "test_history+0x");
    }
}

TEST(larger_guards_catch_a_write_one_row_too_far)
{
    start("guard_bytes:16KiB");
    unsigned char *rows = make_buffer(40000);
    rows[40000 + 16383] = 1;
    rows[-16384] = 1;
    assert_int_equal(faults(), 2);
    assert_contains(warnings.text, "overrun: byte 56383 of");
    assert_contains(warnings.text, "underrun: byte -16384 of");
}

static const char *described(const void *address)
{
    static char text[4096];
    assert_ok(vrk_describe_address(address, text, sizeof text));
    return text;
}

TEST(overrun_is_reported_with_its_site)
{
    start("");
    unsigned char *bytes = make_buffer(1000);
    memset(bytes, 0, 1001);
    assert_ok(drop_buffer(bytes));
    assert_int_equal(warnings.count, 1);
    assert_contains(warnings.text, "overrun: byte 1000 of the allocation of 1000 bytes");
    assert_names_both_sites(warnings.text);
    assert_int_equal(faults(), 1);
}

TEST(freed_memory_reads_as_poison)
{
    start("");
    float *numbers = (float *)(void *)make_buffer(1000);
    memset(numbers, 0, 1000);
    assert_ok(vrk_free(numbers));
    assert_true(isnan(numbers[0]) && isnan(numbers[249]));
    assert_int_equal(*(unsigned char *)numbers, VRK_POISON_BYTE);
    assert_ptr_not_equal(make_buffer(1000), numbers);
    assert_int_equal(vrk_memory_allocated(0), 2048); /* the second, with its guards */
    assert_false(vrk_owns(numbers));
    assert_int_equal(faults(), 0);
    assert_consistent();
}

TEST(without_caching_memory_goes_straight_back)
{
    configure("driver:sim,caching:False");
    void *pointer = allocate(1000, NULL);
    assert_ptr_equal(info_of(pointer).segment_base, pointer);
    assert_ok(vrk_free(pointer));
    assert_int_equal(vrk_memory_reserved(0), 0);
    size_t count;
    assert_status(vrk_check_memory(&count), VRK_ERROR_NOT_SUPPORTED);
}

TEST(write_after_free_is_found_on_leaving_quarantine)
{
    start("quarantine_mb:5");
    unsigned char *stale = make_buffer(2 * MIB);
    assert_ok(drop_buffer(stale));
    stale[MIB + 5] = stale[MIB + 9] = 0;
    assert_ok(vrk_free(allocate(2 * MIB, NULL)));
    assert_int_equal(warnings.count, 0);
    assert_ok(vrk_free(allocate(2 * MIB, NULL)));
    assert_contains(warnings.text, "use after free: byte 1048581 of");
    assert_contains(warnings.text, "and 1 more");
    assert_names_both_sites(warnings.text);
    assert_in_range(stats_of(0).active_bytes.all.current, 4 * MIB, 5 * MIB);
}

TEST(quarantine_yields_to_need)
{
    start("sim_capacity_mb:64");
    assert_ok(vrk_free(allocate(40 * MIB, NULL)));
    assert_ok(vrk_free(allocate(41 * MIB, NULL)));
    assert_ok(vrk_empty_cache());
    assert_int_equal(vrk_memory_reserved(0), 0);
    assert_ok(vrk_free(allocate(MIB, NULL)));
    assert_ok(vrk_release_device(0));
    assert_int_equal(vrk_memory_reserved(0), 0);
    assert_int_equal(stats_of(0).num_ooms + warnings.count, 0);
}

TEST(bad_frees_are_explained)
{
    start("");
    unsigned char *bytes = make_buffer(1000);
    assert_status(vrk_free(bytes + 8), VRK_ERROR_INVALID_POINTER);
    assert_contains(vrk_last_error(), "is byte 8 of a live allocation of 1000 bytes");
    assert_ok(drop_buffer(bytes));
    assert_status(vrk_free(bytes), VRK_ERROR_INVALID_POINTER);
    assert_contains(vrk_last_error(), "double free");
    assert_names_both_sites(vrk_last_error());
    assert_int_equal(warnings.count, 2);
}

TEST(any_address_can_be_described)
{
    assert_contains(described(&warnings), "is not in vramkeep's memory");
    start("");
    unsigned char *bytes = make_buffer(1000);
    assert_contains(described(bytes), "the start of a live allocation of 1000 bytes");
    assert_contains(described(bytes + 1003), "byte 1003, past the end, of a live");
    assert_contains(described(bytes - 4), "byte -4, before the start, of a live");
    assert_contains(described(bytes + 50000), "free memory in vramkeep's cache");
    assert_ok(drop_buffer(bytes));
    assert_contains(described(bytes + 10), "byte 10 of a freed allocation");
    assert_names_both_sites(described(bytes + 10));
    assert_ok(vrk_empty_cache());
    assert_contains(described(bytes + 10), "not in vramkeep's memory\nEarlier it was byte 10 of");
    assert_names_both_sites(described(bytes + 10));
}

TEST(stopped_thread_hangs_no_description)
{
    configure("driver:sim");
    void *pointer = allocate(1, NULL);
    vrk_lock_acquire(&vrk_process_allocator()->caches->lock);
    assert_contains(described(pointer), "a thread is stopped inside vramkeep");
    vrk_lock_release(&vrk_process_allocator()->caches->lock);
    assert_contains(described(pointer), "a live allocation");
}

TEST(wrong_device_is_warned_of_once_a_site)
{
    start("sim_devices:2");
    for (volatile int i = 0; i < 3; i++) {
        assert_ok(vrk_sim_set_device(0));
        void *pointer = make_buffer(1000);
        assert_ok(vrk_sim_set_device(1));
        assert_ok(drop_buffer(pointer));
    }
    assert_int_equal(warnings.count, 1);
    assert_contains(warnings.text,
                    "device 1 is current, but a block being freed belongs to device 0");
}

static void damage_and_return(void)
{
    configure("driver:sim,debug:True");
    make_buffer(10)[-1] = 0;
}

TEST(exit_checks_what_was_never_freed)
{
    assert_int_equal(run_to_exit(damage_and_return), 0);
    assert_contains(text_of(scratch_path("stderr")), "underrun: byte -1 of the allocation of 10");
}

/* Fills every block to the brim, damages some, and gives the number of those. */
static void *work_at_random(void *argument)
{
    uint64_t seed = (uintptr_t)argument;
    size_t damaged = 0;
    unsigned char *live[8] = {0};
    for (int step = 0; step < 160; step++) {
        size_t slot = random_below(&seed, VRK_COUNT(live));
        assert_ok(step % 5 ? vrk_free(live[slot]) : vrk_free_deferred(live[slot]));
        size_t size = random_size(&seed, 17);
        vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
        options.kind = (vrk_memory_kind)random_below(&seed, 3);
        options.alignment = step % 4 ? 0 : (size_t)1 << random_below(&seed, 16);
        assert_ok(vrk_malloc_ex((void **)&live[slot], size, NULL, &options));
        assert_int_equal((uintptr_t)live[slot] % vrk_max(options.alignment, 256), 0);
        memset(live[slot], 0, size);
        if (step % 20 == 0) {
            size_t distance = random_below(&seed, 512);
            *(step % 40 ? live[slot] + size + distance : live[slot] - 1 - distance) = 0;
            damaged++;
        }
    }
    return (void *)damaged;
}

static void count_faults_at_random(const char *settings)
{
    start(settings);
    pthread_t threads[2];
    size_t damaged = 0;
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, work_at_random, (void *)i), 0);
    }
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        void *count;
        pthread_join(threads[i], &count);
        damaged += (size_t)count;
    }
    assert_int_equal(faults(), damaged);
    assert_int_equal(faults(), damaged);
    assert_consistent();
}

TEST(every_fault_is_found_once)
{
    count_faults_at_random("quarantine_mb:1");
}

TEST(every_fault_is_found_once_expandable)
{
    count_faults_at_random("quarantine_mb:0,expandable_segments:True");
}

TEST(every_fault_is_found_once_uncached)
{
    count_faults_at_random("quarantine_mb:1,caching:False");
}

int run_debug_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sites_give_the_file_and_line_where_the_binary_has_them),
        cmocka_unit_test(larger_guards_catch_a_write_one_row_too_far),
        cmocka_unit_test(overrun_is_reported_with_its_site),
        cmocka_unit_test(freed_memory_reads_as_poison),
        cmocka_unit_test(without_caching_memory_goes_straight_back),
        cmocka_unit_test(write_after_free_is_found_on_leaving_quarantine),
        cmocka_unit_test(quarantine_yields_to_need),
        cmocka_unit_test(bad_frees_are_explained),
        cmocka_unit_test(any_address_can_be_described),
        cmocka_unit_test(stopped_thread_hangs_no_description),
        cmocka_unit_test(wrong_device_is_warned_of_once_a_site),
        cmocka_unit_test(exit_checks_what_was_never_freed),
        cmocka_unit_test(every_fault_is_found_once),
        cmocka_unit_test(every_fault_is_found_once_expandable),
        cmocka_unit_test(every_fault_is_found_once_uncached),
    };
    return run_isolated(tests);
}
