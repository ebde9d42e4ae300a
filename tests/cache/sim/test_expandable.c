/* Expandable segments on the simulated device, which has real bytes. */
#include "support/check.h"
#include "support/command.h"
#include "tools/formats/formats.h"
#include "tools/replay/replay.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#define PAGE (2 * MIB)

TEST(a_hole_gives_its_pages_to_another_stream_and_the_rest_keep_their_bytes)
{
    configure("driver:sim,sim_capacity_mb:64,expandable_segments:True,page_size_mb:2");
    char *before = memset(allocate(3 * MIB, NULL), 'b', 3 * MIB);
    void *hole = allocate(58 * MIB, NULL);
    char *after = memset(allocate(3 * MIB, NULL), 'a', 3 * MIB);
    assert_ok(vrk_free(hole));
    memset(allocate(56 * MIB, (vrk_stream)0x100), 0, 56 * MIB);
    assert_int_equal(before[3 * MIB - 1], 'b');
    assert_int_equal(after[0], 'a');
    assert_int_equal(vrk_memory_reserved(0), 64 * MIB);
    assert_int_equal(stats_of(0).segment.all.current, 0);
    assert_consistent();
}

TEST(a_gap_is_mapped_again_around_what_is_left)
{
    configure("driver:sim,expandable_segments:True");
    void *blocks[5];
    for (size_t i = 0; i < 5; i++) {
        blocks[i] = allocate(32 * MIB, NULL);
    }
    assert_ok(vrk_free(blocks[1]));
    assert_ok(vrk_free(blocks[3]));
    assert_ok(vrk_empty_cache());
    assert_int_equal(vrk_memory_reserved(0), 96 * MIB);
    assert_ok(vrk_free(blocks[2]));
    assert_ptr_equal(memset(allocate(96 * MIB, NULL), 1, 96 * MIB), blocks[1]);
    assert_int_equal(vrk_memory_reserved(0), 160 * MIB);
}

TEST(the_mode_can_change_while_blocks_live)
{
    configure("driver:sim");
    void *fixed = allocate(30 * MIB, NULL);
    configure("expandable_segments:True");
    void *paged = allocate(30 * MIB, NULL);
    assert_false(info_of(fixed).expandable);
    assert_true(info_of(paged).expandable);
    assert_ok(vrk_free(fixed));
    assert_ok(vrk_free(paged));
    assert_ok(vrk_empty_cache());
    assert_int_equal(vrk_memory_reserved(0), 0);
}

typedef struct live_block {
    uintptr_t start;
    size_t size;
} live_block;

static int by_address(const void *a, const void *b)
{
    uintptr_t first = ((const live_block *)a)->start;
    uintptr_t second = ((const live_block *)b)->start;
    return (first > second) - (first < second);
}

static size_t bytes_of_pages_under(live_block *blocks, size_t count)
{
    qsort(blocks, count, sizeof *blocks, by_address);
    size_t bytes = 0;
    uintptr_t covered = 0;
    for (size_t i = 0; i < count; i++) {
        uintptr_t end = vrk_round_up(blocks[i].start + blocks[i].size, PAGE);
        bytes += end - vrk_max(covered, blocks[i].start / PAGE * PAGE);
        covered = end;
    }
    return bytes;
}

static void check_the_guarantee(size_t available, uint64_t seed)
{
    enum {
        STEPS = 6000,
        MOST_LIVE = 300
    };
    live_block live[MOST_LIVE];
    size_t count = 0;
    size_t failures = 0;
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, NULL));
    for (int step = 0; step < STEPS; step++) {
        vrk_stream stream = (vrk_stream)(0x100 * random_below(&seed, 3));
        if (count == MOST_LIVE || (count > 0 && random_below(&seed, 100) < 45)) {
            live_block *block = &live[random_below(&seed, count)];
            assert_ok(vrk_record_stream((void *)block->start, stream));
            assert_ok(vrk_free((void *)block->start));
            *block = live[--count];
            continue;
        }
        vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
        options.pool = random_below(&seed, 4) ? VRK_POOL_DEFAULT : pool;
        size_t size = random_size(&seed, 12) * 16 * KIB - random_below(&seed, 1000);
        void *pointer;
        if (vrk_malloc_ex(&pointer, size, stream, &options) == VRK_OK) {
            live[count++] = (live_block){(uintptr_t)pointer, vrk_round_up(size, 512)};
        } else {
            assert_true(bytes_of_pages_under(live, count) + vrk_round_up(size, PAGE) > available);
            failures++;
        }
        assert_true(vrk_memory_reserved(0) <= available);
    }
    assert_in_range(failures, STEPS / 100, STEPS / 4);
    assert_consistent();
}

TEST(a_request_fails_only_if_live_pages_and_its_own_exceed_the_device)
{
    configure("driver:sim,sim_capacity_mb:600,sim_outside_mb:88,expandable_segments:True,"
              "page_size_mb:2");
    check_the_guarantee(512 * MIB, 1);
}

TEST(the_same_holds_under_a_limit)
{
    configure("driver:sim,memory_limit_mb:300,expandable_segments:True,page_size_mb:2");
    check_the_guarantee(300 * MIB, 2);
}

static size_t driver_allocs(const vrk_recording *recording)
{
    vrk_replay_plan plan = {.settings = vrk_settings_default()};
    vrk_replay_result result;
    plan.settings.expandable = true;
    plan.settings.sim_capacity = VRK_ROOMY_CAPACITY;
    assert_ok(vrk_replay(recording, &plan, &result));
    return vrk_driver_allocs(&result.costs);
}

static void repeat_after_freeing_all(vrk_recording *recording)
{
    size_t count = recording->step_count;
    bool *is_live = calloc(recording->slot_count, sizeof *is_live);
    for (size_t i = 0; i < count; i++) {
        const vrk_step *step = &recording->steps[i];
        is_live[step->slot] = step->kind == VRK_STEP_ALLOC;
    }
    for (uint32_t slot = 0; slot < recording->slot_count; slot++) {
        if (is_live[slot]) {
            assert_ok(
                vrk_recording_append(recording, (vrk_step){.kind = VRK_STEP_FREE, .slot = slot}));
        }
    }
    free(is_live);
    for (size_t i = 0; i < count; i++) {
        assert_ok(vrk_recording_append(recording, recording->steps[i]));
    }
}

TEST(a_second_pass_over_a_trace_makes_no_driver_allocation)
{
    glob_t traces;
    assert_int_equal(glob(VRK_SOURCE_DIR "/examples/traces/*.trace", 0, NULL, &traces), 0);
    glob(VRK_SHARED_DIR "/traces/*.trace", GLOB_APPEND, NULL, &traces);
    for (size_t i = 0; i < traces.gl_pathc; i++) {
        vrk_recording recording;
        assert_ok(vrk_recording_load(traces.gl_pathv[i], &recording));
        size_t once = driver_allocs(&recording);
        repeat_after_freeing_all(&recording);
        assert_int_equal(driver_allocs(&recording), once);
        vrk_recording_destroy(&recording);
    }
    globfree(&traces);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hole_gives_its_pages_to_another_stream_and_the_rest_keep_their_bytes),
        cmocka_unit_test(a_gap_is_mapped_again_around_what_is_left),
        cmocka_unit_test(the_mode_can_change_while_blocks_live),
        cmocka_unit_test(a_request_fails_only_if_live_pages_and_its_own_exceed_the_device),
        cmocka_unit_test(the_same_holds_under_a_limit),
        cmocka_unit_test(a_second_pass_over_a_trace_makes_no_driver_allocation),
    };
    return run_isolated(tests);
}
