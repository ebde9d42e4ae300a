/* The calls of watch.h on the simulated device, and the shared statistics that monitors read. */
#include "tools/top/procfs.h"
#include "tools/top/shared_stats_reader.h"
#include "top/support.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static vrk_device_memory memory_of(int device)
{
    vrk_device_memory memory = {.struct_size = sizeof memory};
    assert_ok(vrk_get_device_memory(device, &memory));
    return memory;
}

static size_t largest_allocation(vrk_stream stream)
{
    size_t bytes;
    assert_ok(vrk_get_largest_allocation(stream, &bytes));
    return bytes;
}

TEST(device_memory_tells_ours_from_the_rest)
{
    configure("driver:sim,sim_capacity_mb:1000,sim_outside_mb:100");
    allocate(200 * MIB, 0);
    assert_ok(vrk_free(allocate(300 * MIB, 0)));
    vrk_device_memory memory = memory_of(0);
    assert_int_equal(memory.total_bytes, 1000 * MIB);
    assert_int_equal(memory.free_bytes, 400 * MIB);
    assert_int_equal(memory.reserved_bytes, 500 * MIB);
    assert_int_equal(memory.outside_bytes, 100 * MIB);
    assert_int_equal(memory.allocated_bytes, 200 * MIB);
    assert_int_equal(memory.room_bytes, 700 * MIB);
    configure("headroom_mb:50");
    assert_int_equal(memory_of(0).room_bytes, 650 * MIB);
    configure("memory_limit_mb:260");
    assert_int_equal(memory_of(0).room_bytes, 60 * MIB);

    assert_status(vrk_get_device_memory(1, &memory), VRK_ERROR_INVALID_DEVICE);
    assert_status(vrk_get_device_memory(0, NULL), VRK_ERROR_INVALID_ARGUMENT);
    assert_status(vrk_pick_device(NULL), VRK_ERROR_INVALID_ARGUMENT);
    assert_status(vrk_get_largest_allocation(0, NULL), VRK_ERROR_INVALID_ARGUMENT);
    assert_status(vrk_set_watermark(-1, 0, NULL, NULL), VRK_ERROR_INVALID_DEVICE);
}

TEST(picking_counts_our_own_cache_as_room)
{
    int picked;
    configure("driver:sim,sim_capacity_mb:1000,sim_devices:3");
    allocate(100 * MIB, 0);
    assert_ok(vrk_sim_set_device(1));
    assert_ok(vrk_free(allocate(900 * MIB, 0)));
    assert_ok(vrk_pick_device(&picked));
    assert_int_equal(picked, 1);
    allocate(900 * MIB, 0);
    assert_ok(vrk_pick_device(&picked));
    assert_int_equal(picked, 2);
}

static void churn(uint64_t *seed, void **blocks, size_t count, unsigned bits)
{
    void **slot = &blocks[random_below(seed, count)];
    assert_ok(vrk_free(*slot));
    vrk_stream stream = (vrk_stream)(16 * random_below(seed, 2));
    vrk_status status = vrk_malloc(slot, random_size(seed, bits), stream);
    assert_true(status == VRK_OK || status == VRK_ERROR_OUT_OF_MEMORY);
}

TEST(the_largest_allocation_can_be_had_and_little_more)
{
    static const char *const settings[] = {
        "compat:pytorch",
        "compat:none",
        "max_split_size_mb:20",
        "headroom_mb:33",
        "memory_limit_mb:101",
        "roundup_power2_divisions:4",
        "expandable_segments:True",
        "roundup_power2_divisions:0,memory_limit_mb:256,headroom_mb:0",
        "caching:False"};
    void *blocks[32] = {0};
    uint64_t seed = 7;
    configure("driver:sim,sim_capacity_mb:256");
    for (size_t i = 0; i < VRK_COUNT(settings); i++) {
        configure("%s", settings[i]);
        for (int step = 0; step < 200; step++) {
            churn(&seed, blocks, VRK_COUNT(blocks), 27);
            churn(&seed, blocks, VRK_COUNT(blocks), 27);
            size_t reserved = vrk_memory_reserved(0);
            size_t largest = largest_allocation(0);
            assert_int_equal(vrk_memory_reserved(0), reserved);
            assert_ok(vrk_free(allocate(largest, 0)));
            /* Pages next to a hole, and another stream's segments, can give a little more. */
            largest = largest_allocation(0);
            run_out(largest + (i == 0 ? 10 : i < 6 ? 2 : 34) * MIB, 0);
        }
    }
    assert_consistent();
}

TEST(the_largest_allocation_leaves_room_for_guard_bytes)
{
    configure("driver:sim,sim_capacity_mb:8,debug:True");
    assert_in_range(largest_allocation(0), 7 * MIB, 8 * MIB - 1);
    allocate(largest_allocation(0), 0);
}

typedef struct crossings {
    atomic_int count;
    vrk_watermark_info last;
} crossings;

static void note_crossing(const vrk_watermark_info *info, void *user_data)
{
    crossings *seen = user_data;
    seen->count++;
    seen->last = *info;
}

TEST(a_watermark_fires_at_each_crossing_and_only_then)
{
    crossings seen = {0};
    void *blocks[16] = {0};
    uint64_t seed = 3;
    int expected = 0;
    configure("driver:sim");
    assert_ok(vrk_set_watermark(0, 24 * MIB, note_crossing, &seen));
    for (int step = 0; step < 5000; step++) {
        void **slot = &blocks[random_below(&seed, VRK_COUNT(blocks))];
        assert_ok(vrk_free(*slot));
        if (step % 50 == 0) {
            assert_ok(step % 100 ? vrk_reset_accumulated_stats(0) : vrk_empty_cache());
        }
        bool was_below = vrk_memory_allocated(0) <= 24 * MIB;
        *slot = allocate(random_size(&seed, 24), 0);
        if (was_below && vrk_memory_allocated(0) > 24 * MIB) {
            expected++;
            assert_int_equal(seen.last.allocated_bytes, vrk_memory_allocated(0));
            assert_int_equal(seen.last.reserved_bytes, vrk_memory_reserved(0));
        }
        assert_int_equal(seen.count, expected);
    }
    assert_true(expected > 50);
}

TEST(a_watermark_belongs_to_one_device_and_can_be_removed)
{
    crossings seen = {0};
    configure("driver:sim,sim_devices:2");
    allocate(20 * MIB, 0);
    assert_ok(vrk_set_watermark(1, 10 * MIB, note_crossing, &seen));
    allocate(20 * MIB, 0);
    assert_ok(vrk_sim_set_device(1));
    for (int step = 1; step <= 3; step++) {
        assert_ok(vrk_reset_accumulated_stats(1));
        assert_ok(vrk_free(allocate(20 * MIB, 0)));
        assert_int_equal(seen.count, step);
    }
    assert_int_equal(seen.last.device, 1);
    assert_int_equal(seen.last.watermark_bytes, 10 * MIB);
    assert_ok(vrk_set_watermark(1, 0, NULL, NULL));
    allocate(20 * MIB, 0);
    assert_int_equal(seen.count, 3);

    assert_ok(vrk_set_watermark(1, 10 * MIB, note_crossing, &seen));
    allocate(1, 0);
    assert_int_equal(seen.count, 4);
}

static void replace_block(const vrk_watermark_info *info, void *block)
{
    assert_non_null(*(void **)block);
    assert_ok(vrk_free(*(void **)block));
    *(void **)block = NULL;
    assert_ok(vrk_free(allocate(info->watermark_bytes, 0)));
    assert_ok(vrk_set_watermark(0, 0, NULL, NULL));
}

TEST(a_watermark_callback_may_use_the_library)
{
    configure("driver:sim");
    void *block = allocate(20 * MIB, 0);
    assert_ok(vrk_set_watermark(0, 30 * MIB, replace_block, &block));
    allocate(20 * MIB, 0);
    assert_null(block);
    assert_int_equal(vrk_memory_allocated(0), 20 * MIB);
}

static void count_crossing(const vrk_watermark_info *info, void *count)
{
    (void)info;
    ++*(atomic_int *)count;
}

static void *allocate_many(void *unused)
{
    for (int i = 0; i < 500; i++) {
        allocate(64 * KIB, 0);
    }
    return unused;
}

TEST(threads_that_cross_together_fire_it_once)
{
    atomic_int count = 0;
    pthread_t threads[4];
    configure("driver:sim");
    assert_ok(vrk_set_watermark(0, 61 * MIB, count_crossing, &count));
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, allocate_many, NULL), 0);
    }
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    assert_int_equal(count, 1);
}

static vrk_proc_files own_files(void)
{
    int proc = open("/proc", O_RDONLY | O_DIRECTORY);
    vrk_proc_files files = vrk_proc_search_files(proc, getpid());
    close(proc);
    return files;
}

TEST(the_shared_stats_are_private_and_sealed)
{
    struct stat status;
    close(STDIN_FILENO);
    configure("driver:sim");
    allocate(MIB, 0);
    assert_int_equal(fcntl(STDIN_FILENO, F_GETFD), -1);
    assert_int_equal(own_files().stats_file_count, 1);
    int stats_file = own_files().stats_files[0];
    assert_int_equal(fstat(stats_file, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0400);
    assert_int_equal(fcntl(stats_file, F_GETFD), FD_CLOEXEC);
    assert_int_equal(ftruncate(stats_file, 0), -1);
}

TEST(a_setting_turns_the_shared_stats_off)
{
    configure("driver:sim,publish_stats:False");
    allocate(MIB, 0);
    assert_int_equal(own_files().stats_file_count, 0);
}

TEST(a_program_that_cannot_publish_still_runs)
{
    warning_log log;
    struct rlimit limit;
    gather_warnings(&log);
    configure("driver:sim");
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, limit.rlim_max});
    allocate(MIB, 0);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_int_equal(vrk_memory_allocated(0), MIB);
    assert_contains(log.text, "cannot publish");
}

static bool holds_in_child(bool (*claim)(int), int descriptor)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        _exit(!claim(descriptor));
    }
    return waitpid(child, &status, 0) == child && status == 0;
}

static bool has_no_trace_of_shared_stats(int descriptor)
{
    return fcntl(descriptor, F_GETFD) < 0 &&
           !strstr(contents_of("/proc/self/maps"), VRK_SHARED_STATS_NAME);
}

static bool is_open(int descriptor)
{
    return fcntl(descriptor, F_GETFD) >= 0;
}

TEST(a_child_drops_the_shared_stats_and_nothing_else)
{
    configure("driver:sim");
    allocate(MIB, 0);
    int stats_file = own_files().stats_files[0];
    assert_true(holds_in_child(has_no_trace_of_shared_stats, stats_file));
    assert_int_equal(dup2(STDERR_FILENO, stats_file), stats_file);
    assert_true(holds_in_child(is_open, stats_file));
}

static void *swing(void *is_done)
{
    while (!*(atomic_bool *)is_done) {
        assert_ok(vrk_free(allocate(3 * MIB, 0)));
        assert_ok(vrk_reset_peak_stats(0));
    }
    return NULL;
}

TEST(shared_stats_in_motion_give_only_figures_that_were_true)
{
    static vrk_shared_stats_reading reading;
    atomic_bool is_done = false;
    pthread_t thread;
    configure("driver:sim");
    allocate(5 * MIB, 0);
    int stats_file = own_files().stats_files[0];
    assert_int_equal(pthread_create(&thread, NULL, swing, &is_done), 0);
    int untrue = 0;
    for (int i = 0; i < 20000; i++) {
        const vrk_shared_stats_entry *entry = &reading.entries[0];
        assert_int_equal(vrk_shared_stats_read(stats_file, &reading), VRK_SHARED_STATS_READ);
        untrue += entry->is_coherent && entry->allocated != 5 * MIB && entry->allocated != 8 * MIB;
    }
    is_done = true;
    pthread_join(thread, NULL);
    assert_int_equal(untrue, 0);
}

/* As another release might lay it out. */
typedef struct other_image {
    vrk_shared_stats_header header;
    uint32_t more_offsets[4];
    vrk_shared_stats_label label;
    int64_t figures[VRK_SHARED_STATS_FIGURE_COUNT];
} other_image;

static vrk_shared_stats_verdict read_image(const other_image *image,
                                           vrk_shared_stats_reading *reading)
{
    int file = memfd_create("image", 0);
    assert_int_equal(write(file, image, sizeof *image), sizeof *image);
    vrk_shared_stats_verdict verdict = vrk_shared_stats_read(file, reading);
    close(file);
    return verdict;
}

TEST(a_reader_follows_the_header_and_trusts_nothing)
{
    static vrk_shared_stats_reading reading;
    other_image good = {.header = {.version = 1,
                                   .slot_count = 1,
                                   .first_slot = offsetof(other_image, label),
                                   .slot_size = sizeof good - offsetof(other_image, label),
                                   .figure_count = VRK_SHARED_STATS_FIGURE_COUNT + 4},
                        .label = {.total_bytes = 1000, .uuid = "GPU-1"},
                        .figures = {4, 2, 0, 5, 100, 900, 50, 300}};
    memcpy(good.header.magic, VRK_SHARED_STATS_MAGIC, sizeof good.header.magic);
    memset(good.label.name, 'x', sizeof good.label.name);
    for (uint32_t i = 0; i < VRK_SHARED_STATS_FIGURE_COUNT; i++) {
        good.header.figure_offsets[i] = good.header.slot_size - 8 * (i + 1);
    }
    assert_int_equal(read_image(&good, &reading), VRK_SHARED_STATS_READ);
    assert_int_equal(reading.entries[0].allocated, 250);
    assert_int_equal(reading.entries[0].reserved, 800);
    assert_int_equal(reading.entries[0].fragmented, 5);
    assert_int_equal(reading.entries[0].ooms, 2);
    assert_int_equal(strlen(reading.entries[0].label.name), sizeof good.label.name - 1);

    other_image bad = good;
    bad.figures[6] = 5000; /* more allocated than reserved */
    assert_int_equal(read_image(&bad, &reading), VRK_SHARED_STATS_READ);
    assert_false(reading.entries[0].is_coherent);
    bad.header.slot_count = 2;
    assert_int_equal(read_image(&bad, &reading), VRK_SHARED_STATS_INVALID);
    bad = good;
    bad.header.figure_offsets[0]++;
    assert_int_equal(read_image(&bad, &reading), VRK_SHARED_STATS_INVALID);
    bad.header.version = 2;
    assert_int_equal(read_image(&bad, &reading), VRK_SHARED_STATS_TOO_NEW);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(device_memory_tells_ours_from_the_rest),
        cmocka_unit_test(picking_counts_our_own_cache_as_room),
        cmocka_unit_test(the_largest_allocation_can_be_had_and_little_more),
        cmocka_unit_test(the_largest_allocation_leaves_room_for_guard_bytes),
        cmocka_unit_test(a_watermark_fires_at_each_crossing_and_only_then),
        cmocka_unit_test(a_watermark_belongs_to_one_device_and_can_be_removed),
        cmocka_unit_test(a_watermark_callback_may_use_the_library),
        cmocka_unit_test(threads_that_cross_together_fire_it_once),
        cmocka_unit_test(the_shared_stats_are_private_and_sealed),
        cmocka_unit_test(a_setting_turns_the_shared_stats_off),
        cmocka_unit_test(a_program_that_cannot_publish_still_runs),
        cmocka_unit_test(a_child_drops_the_shared_stats_and_nothing_else),
        cmocka_unit_test(shared_stats_in_motion_give_only_figures_that_were_true),
        cmocka_unit_test(a_reader_follows_the_header_and_trusts_nothing),
    };
    return run_isolated(tests);
}
