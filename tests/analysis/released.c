/* What release 0.1.0 wrote must always open whole. Its files are all of one run on a simulated
 * device of 1 GiB, and the shared statistics are cut after the one slot in use. */
#include "suite.h"
#include "tools/report/monitor_log.h"
#include "tools/top/shared_stats_reader.h"

#include <fcntl.h>
#include <unistd.h>

#define RELEASED(name) FIXTURE("0.1.0/" name)

static void assert_is_the_run(const char *path)
{
    static const size_t sizes[] = {100 * MIB, 4000, 50 * MIB, 50 * MIB, 30 * MIB, 4000};
    vrk_recording recording;
    assert_ok(vrk_recording_load(path, &recording));
    assert_int_equal(recording.step_count, VRK_COUNT(sizes));
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        assert_int_equal(recording.steps[i].size, sizes[i]);
    }
    assert_string_equal(vrk_origin_at(&recording.origins, recording.steps[0].origin)->tag,
                        "weights");
    assert_int_equal(vrk_recording_handle(&recording, recording.steps[1].stream), 0x1000);
    assert_int_equal(vrk_recording_last_failure(&recording)->size, 2000 * MIB);
    assert_string_equal(recording.settings, "record_events:100,driver:sim,sim_capacity_mb:1024");
    assert_int_equal(recording.total_bytes, GIB);
    assert_true(recording.is_simulated && !vrk_is_from_pytorch(&recording));
    vrk_recording_destroy(&recording);
    assert_contains(expect(0, "convert", path, "-o", "-")->out, "\nm step 1\n");
}

TEST(a_released_trace_opens)
{
    assert_is_the_run(RELEASED("streamed.trace"));
}

TEST(a_released_snapshot_opens)
{
    assert_is_the_run(RELEASED("snapshot.pickle"));
}

TEST(a_released_log_opens)
{
    vrk_input input;
    vrk_monitor_log log;
    assert_ok(vrk_input_open(RELEASED("top.csv"), &input));
    assert_ptr_equal(vrk_format_of_input(&input), &vrk_file_formats[VRK_FILE_MONITOR_LOG]);
    assert_ok(vrk_monitor_log_read(&input, NULL, &log));
    assert_int_equal(log.subjects.count, 2);
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(log.subjects.items[i].peak_bytes, 132 * MIB);
        assert_string_equal(log.subjects.items[i].texts[VRK_LOG_UUID], "SIM-0");
    }
    vrk_monitor_log_destroy(&log);
}

TEST(released_shared_stats_open)
{
    static vrk_shared_stats_reading reading;
    int file = open(RELEASED("shared-stats.bin"), O_RDONLY);
    assert_int_equal(vrk_shared_stats_read(file, &reading), VRK_SHARED_STATS_READ);
    close(file);
    const vrk_shared_stats_entry *entry = &reading.entries[0];
    assert_true(reading.count == 1 && reading.is_simulated && entry->is_coherent);
    assert_string_equal(entry->label.uuid, "SIM-0");
    assert_int_equal(entry->label.total_bytes, GIB);
    assert_int_equal(entry->allocated, 130 * MIB);
    assert_int_equal(entry->reserved, 132 * MIB);
    assert_int_equal(entry->peak_allocated, 150 * MIB + 4096);
    assert_int_equal(entry->ooms, 1);
}

int run_released_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_released_trace_opens),
        cmocka_unit_test(a_released_snapshot_opens),
        cmocka_unit_test(a_released_log_opens),
        cmocka_unit_test(released_shared_stats_open),
    };
    return run_isolated(tests);
}
