/* What the library records goes through every command. */
#include "suite.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vramkeep/history.h>

/* Each kept block lands in the segment of a larger one that has just been freed. */
static void fragment_until_failure(void)
{
    for (;;) {
        void *scratch;
        assert_ok(vrk_add_marker("another round"));
        if (vrk_malloc(&scratch, 530 * MIB, NULL) != VRK_OK) {
            return;
        }
        assert_ok(vrk_free(scratch));
        assert_ok(vrk_push_tag("results"));
        allocate(270 * MIB, NULL);
        assert_ok(vrk_pop_tag());
    }
}

static void assert_explained(const char *path, size_t room)
{
    const json_t *json = expect(1, "replay", path, "--json")->json;
    assert_int_equal(json_count(json, "capacity_bytes"), room);
    assert_int_equal(json_count(json, "peak_reserved_bytes"), vrk_max_memory_reserved(0));
    assert_int_equal(json_count(json, "ooms"), 1);
    json = expect(0, "tune", path, "--json")->json;
    assert_true(json_flag(json, "ends_at_failure"));
    assert_string_equal(json_text(json, "for"), "vramkeep");

    expect(0, "report", path, "-o", scratch_path("page.html"));
    json = data_of_page(scratch_path("page.html"));
    assert_contains(json_text(json, "headline"), "fragmentation");
    assert_true(json_flag(json, "simulated"));
    const json_t *failure = json_array_get(json_object_get(json, "moments"), 0);
    assert_int_equal(json_count(failure, "reserved"), vrk_memory_reserved(0));
    assert_int_equal(json_count(failure, "allocated"), vrk_memory_allocated(0));
    char *text = json_dumps(json, 0);
    assert_contains(text, "\"results\"");
    assert_contains(text, "another round");
    free(text);
}

TEST(a_failure_is_explained_from_the_stream_and_from_the_snapshot)
{
    configure("driver:sim,sim_capacity_mb:4096,sim_outside_mb:600,record_stacks:True,"
              "record_events:1000,record_file:\"%s\",oom_snapshot_file:\"%s\"",
              scratch_path("run.trace"), scratch_path("oom.pickle"));
    fragment_until_failure();
    assert_ok(vrk_flush_recording());
    assert_explained(scratch_path("run.trace"), 3496 * MIB);
    assert_explained(scratch_path("oom.pickle"), 3496 * MIB);
}

static void assert_short_history_ends_as_the_program_did(const char *settings)
{
    void *pointers[50] = {0};
    uint64_t seed = 3;
    configure("driver:sim,record_events:100,%s", settings);
    for (int i = 0; i < 1000; i++) {
        void **pointer = &pointers[random_below(&seed, VRK_COUNT(pointers))];
        vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
        options.alignment = i % 7 ? 0 : 4096;
        assert_ok(vrk_free(*pointer));
        assert_ok(vrk_malloc_ex(pointer, random_size(&seed, 22), NULL, &options));
    }
    assert_ok(vrk_save_snapshot(scratch_path("end.pickle")));
    expect(0, "report", scratch_path("end.pickle"), "-o", scratch_path("page.html"));
    const json_t *moments = json_object_get(data_of_page(scratch_path("page.html")), "moments");
    const json_t *end = json_array_get(moments, 1);
    assert_int_equal(json_count(end, "reserved"), vrk_memory_reserved(0));
    assert_int_equal(json_count(end, "allocated"), stats_of(0).requested_bytes.all.current);
}

TEST(a_bounded_history_of_fixed_segments_adds_up)
{
    assert_short_history_ends_as_the_program_did("");
}

TEST(a_bounded_history_of_expandable_segments_adds_up)
{
    assert_short_history_ends_as_the_program_did("expandable_segments:True");
}

TEST(a_killed_program_leaves_a_recording)
{
    const char *path = scratch_path("killed.trace");
    pid_t child = fork();
    if (child == 0) {
        configure("driver:sim,record_file:\"%s\"", path);
        alarm(60);
        for (;;) {
            assert_ok(vrk_free(allocate(MIB, NULL)));
        }
    }
    int status;
    for (struct stat file = {0}; stat(path, &file) != 0 || file.st_size < 500000; usleep(1000)) {
        assert_int_equal(waitpid(child, &status, WNOHANG), 0);
    }
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    const json_t *json = expect(0, "replay", path, "--json")->json;
    assert_true(json_count(json, "events") > 5000);
    assert_int_equal(json_count(json, "peak_requested_bytes"), MIB);
    expect(0, "report", path, "-o", scratch_path("page.html"), "--no-tune");
}

TEST(the_monitors_log_of_this_process_is_drawn)
{
    configure("driver:sim");
    allocate(3 * MIB, NULL);
    char pid[16];
    snprintf(pid, sizeof pid, "%d", (int)getpid());
    const char *log = scratch_path("log.csv");
    expect(0, "top", "--csv", log, "--pid", pid, "--count", "2", "--interval", "100ms");
    expect(0, "report", log, "-o", scratch_path("page.html"));
    const json_t *subjects = json_object_get(data_of_page(scratch_path("page.html")), "subjects");
    const json_t *process = json_array_get(subjects, json_array_size(subjects) - 1);
    assert_string_equal(json_text(process, "pid"), pid);
    assert_string_equal(json_text(process, "simulated"), "true");
    /* Packed, that is 3 MiB and then no change. */
    assert_string_equal(json_text(json_object_get(process, "curves"), "allocated_bytes"), "ggggGA");
}

int run_end_to_end_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failure_is_explained_from_the_stream_and_from_the_snapshot),
        cmocka_unit_test(a_bounded_history_of_fixed_segments_adds_up),
        cmocka_unit_test(a_bounded_history_of_expandable_segments_adds_up),
        cmocka_unit_test(a_killed_program_leaves_a_recording),
        cmocka_unit_test(the_monitors_log_of_this_process_is_drawn),
    };
    return run_isolated(tests);
}
