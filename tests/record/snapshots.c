/* The bounded history, and the snapshots that hold it. */
#include "api/recorder.h"
#include "format/pickle.h"
#include "suite.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SNAPSHOT scratch_path("snapshot.pickle")

static vrk_recording save_and_load(void)
{
    assert_ok(vrk_save_snapshot(SNAPSHOT));
    return load(SNAPSHOT, 0);
}

/* Played from its start, a snapshot must end with what the allocator has now. */
static void assert_ends_in_the_present(const vrk_recording *recording)
{
    int64_t requested = 0;
    size_t reserved = 0;
    for (vrk_cursor at = {0}; vrk_cursor_next(&at, recording);) {
        if (at.note) {
            reserved = vrk_reserved_after(at.note, reserved);
        } else {
            const vrk_step *step = &recording->steps[at.steps - 1];
            requested += step->kind == VRK_STEP_ALLOC ? (int64_t)step->size : -(int64_t)step->size;
        }
    }
    assert_int_equal(requested, stats_of(0).requested_bytes.all.current);
    assert_int_equal(reserved, vrk_memory_reserved(0));
}

static void compare_with_a_model(const char *settings)
{
    enum {
        STEPS = 3000
    };
    static vrk_step model[STEPS];
    struct {
        void *pointer;
        size_t size;
    } live[40] = {0};
    uint64_t seed = 3;
    configure("driver:sim,%s", settings);
    for (size_t i = 0, capacity = 0; i < STEPS; i++) {
        size_t slot = random_below(&seed, VRK_COUNT(live));
        if (live[slot].pointer) {
            assert_ok(vrk_free(live[slot].pointer));
            live[slot].pointer = NULL;
        } else {
            vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
            options.alignment = i % 7 ? 0 : 8192;
            live[slot].size = random_size(&seed, 26);
            assert_ok(vrk_malloc_ex(&live[slot].pointer, live[slot].size, NULL, &options));
        }
        model[i] = (vrk_step){.size = live[slot].size,
                              .kind = live[slot].pointer ? VRK_STEP_ALLOC : VRK_STEP_FREE};
        if (i % 97 == 0) {
            assert_ok(vrk_empty_cache());
        }
        if (i % 150 != 149) {
            continue;
        }
        vrk_recording recording = save_and_load();
        size_t kept = recording.step_count - recording.earlier_steps;
        assert_in_range(kept, vrk_min(capacity, 150) / 3, capacity);
        for (size_t age = 0; age < kept; age++) {
            assert_int_equal(recording.steps[recording.step_count - 1 - age].size,
                             model[i - age].size);
            assert_int_equal(recording.steps[recording.step_count - 1 - age].kind,
                             model[i - age].kind);
        }
        assert_ends_in_the_present(&recording);
        vrk_recording_destroy(&recording);
        capacity = random_below(&seed, 5) ? 60 + random_below(&seed, 300) : 0;
        configure("record_events:%zu", capacity);
    }
}

TEST(history_keeps_the_latest_events)
{
    compare_with_a_model("expandable_segments:False");
}

TEST(history_keeps_the_latest_events_expandable)
{
    compare_with_a_model("expandable_segments:True");
}

static uint64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

TEST(a_free_that_an_allocation_completes_gets_none_of_its_options)
{
    configure("driver:sim,record_events:100");
    void *block = allocate(32 * MIB, NULL);
    assert_ok(vrk_record_stream(block, (vrk_stream)0x7000));
    void *later = allocate(512, NULL);
    assert_ok(vrk_free(block));
    assert_ok(vrk_free(later)); /* so that the completion is an entry of its own */
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.alignment = 4096;
    options.flags = VRK_ALLOC_NO_WAIT;
    assert_ok(vrk_malloc_ex(&block, 30 * MIB, NULL, &options));

    vrk_entry last[2];
    vrk_event_log_copy_latest(
        &vrk_process_recorder->events,
        vrk_allocator_find_cache(vrk_process_allocator(), 0, VRK_MEMORY_DEVICE),
        &(vrk_entries){last, 0, VRK_COUNT(last)});
    assert_int_equal(last[0].kind, VRK_EVENT_FREE_COMPLETED);
    assert_int_equal(last[0].options.alignment_bits | last[0].options.flags, 0);
    assert_int_equal(vrk_options_of_entry(&last[1]).alignment, options.alignment);
}

TEST(events_have_times_streams_and_markers_between)
{
    configure("driver:sim,record_events:1000");
    uint64_t start = now_us();
    for (int i = 0; i < 20; i++) {
        allocate(512, (vrk_stream)0x7000);
        assert_ok(vrk_add_marker("epoch"));
    }
    usleep(30000);
    uint64_t after_pause = now_us();
    allocate(512, (vrk_stream)0x7000);

    vrk_recording recording = save_and_load();
    assert_true(recording.is_simulated);
    assert_int_equal(recording.total_bytes, 80 * GIB);
    assert_int_equal(vrk_recording_handle(&recording, recording.steps[0].stream), 0x7000);
    assert_in_range(recording.details[0].time_us, start, after_pause - 1);
    assert_in_range(recording.details[20].time_us, after_pause, now_us());
    size_t markers = 0;
    for (size_t i = 0; i < recording.notes.count; i++) {
        if (recording.notes.items[i].kind == VRK_NOTE_MARKER) {
            assert_string_equal(recording.notes.items[i].text, "epoch");
            assert_int_equal(recording.notes.items[i].step, ++markers);
        }
    }
    assert_int_equal(markers, 20);
    vrk_recording_destroy(&recording);
}

TEST(running_out_leaves_a_snapshot)
{
    configure("driver:sim,sim_capacity_mb:100,oom_snapshot_file:%s", SNAPSHOT);
    allocate(60 * MIB, NULL);
    run_out(50 * MIB, NULL);
    run_out(70 * MIB, NULL);
    assert_contains(vrk_last_error(), "out of memory: cannot allocate 70");
    assert_contains(vrk_last_error(), SNAPSHOT);

    vrk_recording recording = load(SNAPSHOT, VRK_ANY_DEVICE);
    assert_int_equal(recording.step_count - recording.earlier_steps, 1);
    assert_int_equal(vrk_recording_last_failure(&recording)->size, 70 * MIB);
    assert_int_equal(vrk_recording_last_failure(&recording)->device_free, 40 * MIB);
    vrk_recording_destroy(&recording);
}

enum {
    MANY_FAILURES = 200
};

static size_t last_failure_in(const char *path)
{
    vrk_recording recording = load(path, VRK_ANY_DEVICE);
    size_t size = vrk_recording_last_failure(&recording)->size;
    vrk_recording_destroy(&recording);
    return size;
}

/* Failure number i is of 1 GiB and i bytes. It gives the number that were saved at once. */
static size_t fail_many_times(void)
{
    size_t saved = 0;
    configure("driver:sim,sim_capacity_mb:100,record_events:300,oom_snapshot_file:%s", SNAPSHOT);
    for (size_t i = 1; i <= MANY_FAILURES; i++) {
        churn(1);
        run_out(GIB + i, NULL);
        assert_contains(vrk_last_error(), SNAPSHOT);
        bool says_earlier = strstr(vrk_last_error(), "of an earlier failure");
        assert_int_equal(says_earlier, last_failure_in(SNAPSHOT) != GIB + i);
        saved += !says_earlier;
    }
    return saved;
}

TEST(a_run_of_failures_is_not_saved_at_each_one)
{
    time_t start = time(NULL);
    size_t saved = fail_many_times();
    assert_in_range(saved, 3, 4 + time(NULL) - start);
    assert_ok(vrk_flush_recording());
    assert_int_equal(last_failure_in(SNAPSHOT), GIB + MANY_FAILURES);
    configure("oom_snapshot_file:%s", scratch_path("other.pickle"));
    run_out(2 * GIB, NULL);
    assert_int_equal(last_failure_in(scratch_path("other.pickle")), 2 * GIB);
}

TEST(a_failure_after_a_pause_is_saved_at_once)
{
    fail_many_times();
    while (run_out(2 * GIB, NULL), strstr(vrk_last_error(), "of an earlier failure")) {
        usleep(100000);
    }
    assert_int_equal(last_failure_in(SNAPSHOT), 2 * GIB);
}

static void fail_and_exit(void)
{
    fail_many_times();
}

static void fail_and_go_on(void)
{
    fail_many_times();
    churn(1000);
}

TEST(exit_saves_the_last_failure_if_the_history_still_has_it)
{
    assert_int_equal(run_to_exit(fail_and_exit), 0);
    assert_int_equal(last_failure_in(SNAPSHOT), GIB + MANY_FAILURES);
    assert_int_equal(run_to_exit(fail_and_go_on), 0);
    assert_true(last_failure_in(SNAPSHOT) > GIB);
}

TEST(snapshot_that_cannot_be_written_keeps_the_diagnosis)
{
    static warning_log log;
    gather_warnings(&log);
    configure("driver:sim,sim_capacity_mb:100,oom_snapshot_file:%s", scratch_path("no/folder"));
    run_out(GIB, NULL);
    assert_contains(vrk_last_error(), "out of memory");
    assert_lacks(vrk_last_error(), "snapshot");
    assert_contains(log.text, "No such file");
    assert_status(vrk_save_snapshot(scratch_path("no/folder")), VRK_ERROR_IO);
    assert_status(vrk_save_snapshot(NULL), VRK_ERROR_INVALID_ARGUMENT);
}

TEST(pickle_numbers_and_text_at_their_edges)
{
    static const char expected[] = "\x80\x02](K\xffJ\x00\x01\x00\x00J\xff\xff\xff\xff"
                                   "\x8a\x05\x00\x00\x00\x80\x00"
                                   "\x8a\x09\xff\xff\xff\xff\xff\xff\xff\xff\x00"
                                   "G\x3f\xe0\x00\x00\x00\x00\x00\x00"
                                   "X\x04\x00\x00\x00\xc3\xa9??e.";
    char bytes[128];
    FILE *out = fmemopen(bytes, sizeof bytes, "w");
    vrk_pickle_writer writer = vrk_pickle_start(out);
    vrk_pickle_list(&writer, NULL);
    vrk_pickle_int(&writer, NULL, 255);
    vrk_pickle_int(&writer, NULL, 256);
    vrk_pickle_int(&writer, NULL, -1);
    vrk_pickle_uint(&writer, NULL, 0x80000000);
    vrk_pickle_uint(&writer, NULL, UINT64_MAX);
    vrk_pickle_real(&writer, NULL, 0.5);
    vrk_pickle_text(&writer, NULL, "\xc3\xa9\xff\n");
    vrk_pickle_end(&writer);
    assert_ok(vrk_pickle_finish(&writer));
    assert_int_equal(ftell(out), sizeof expected - 1);
    assert_memory_equal(bytes, expected, sizeof expected - 1);
    fclose(out);
}

TEST(long_lists_come_in_batches)
{
    static char bytes[4096];
    FILE *out = fmemopen(bytes, sizeof bytes, "w");
    vrk_pickle_writer writer = vrk_pickle_start(out);
    vrk_pickle_list(&writer, NULL);
    for (int i = 0; i < 2001; i++) {
        vrk_pickle_bool(&writer, NULL, true);
    }
    vrk_pickle_end(&writer);
    assert_ok(vrk_pickle_finish(&writer));
    fclose(out);
    assert_memory_equal(bytes + 4 + 999,
                        "\x88"
                        "e(\x88",
                        4);
    assert_string_equal(bytes + 4 + 1002 + 999, "\x88"
                                                "e(\x88"
                                                "e.");
}

int run_snapshot_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(history_keeps_the_latest_events),
        cmocka_unit_test(history_keeps_the_latest_events_expandable),
        cmocka_unit_test(a_free_that_an_allocation_completes_gets_none_of_its_options),
        cmocka_unit_test(events_have_times_streams_and_markers_between),
        cmocka_unit_test(running_out_leaves_a_snapshot),
        cmocka_unit_test(a_run_of_failures_is_not_saved_at_each_one),
        cmocka_unit_test(a_failure_after_a_pause_is_saved_at_once),
        cmocka_unit_test(exit_saves_the_last_failure_if_the_history_still_has_it),
        cmocka_unit_test(snapshot_that_cannot_be_written_keeps_the_diagnosis),
        cmocka_unit_test(pickle_numbers_and_text_at_their_edges),
        cmocka_unit_test(long_lists_come_in_batches),
    };
    return run_isolated(tests);
}
