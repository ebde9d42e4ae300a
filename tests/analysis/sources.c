/* The files that people already have: profiler traces, viewer pages, RMM's logs, odd snapshots. */
#include "suite.h"

#include "tools/formats/document.h"

static const json_t *replayed(const char *path)
{
    return expect(0, "replay", path, "--json")->json;
}

TEST(a_profiler_trace_replays_to_its_own_totals)
{
    const json_t *json = replayed(CASE("profiler.json"));
    assert_int_equal(json_count(json, "peak_requested_bytes"), 6 * MIB);
    assert_int_equal(json_count(json, "peak_reserved_bytes"), 20 * MIB);

    json = replayed(shared_path("snapshots/gpu_qwen05b_h100.profiler.json.gz"));
    assert_int_equal(json_count(json, "peak_requested_bytes"), 2088508416);
    assert_int_equal(json_count(json, "capacity_bytes"), 85018279936);
}

#define MEMORY(time, thread, args)                                                 \
    "{\"ph\": \"i\", \"name\": \"[memory]\", \"ts\": " #time ", \"tid\": " #thread \
    ", \"args\": {" args "}}"
#define ON_GPU(bytes) "\"Device Type\": 1, \"Device Id\": 0, \"Bytes\": " #bytes
#define SPAN(category, name, time, length, thread)                                      \
    "{\"ph\": \"X\", \"cat\": \"" category "\", \"name\": \"" name "\", \"ts\": " #time \
    ", \"dur\": " #length ", \"tid\": " #thread "}"

/* clang-format off */
TEST(operators_hold_what_is_allocated_within_them_on_their_thread)
{
    const char *path = scratch_text("ops.json", "{\"traceEvents\": ["
        MEMORY(50, 1, ON_GPU(2048) ", \"Addr\": 8192") ","
        MEMORY(12.5, 1, ON_GPU(1024) ", \"Addr\": 4096") ","
        MEMORY(13, 1, "\"Device Type\": 0, \"Device Id\": -1, \"Bytes\": 999, \"Addr\": 64") ","
        SPAN("cpu_op", "aten::empty", 12, 1, 1) ","
        SPAN("cpu_op", "aten::linear", 10, 10, 1) ","
        SPAN("python_function", "net.py(7): forward", 9, 12, 1) ","
        SPAN("cpu_op", "aten::other", 0, 100, 2) ","
        SPAN("user_annotation", "ProfilerStep#1", 30, 1, 3) "]}");
    const char *trace = expect(0, "convert", path, "-o", "-")->out;
    assert_contains(trace, "s 1 aten::linear\nk 1 0 aten::empty\t\nk 1 0 aten::linear\t\nk 1 7 forward\tnet.py\n");
    assert_contains(trace, "t 12\na 4096 1024 0 1\nt 30\nm ProfilerStep#1\nt 50\na 8192 2048 0\n");
    assert_lacks(trace, "999");
}

TEST(an_old_profiler_trace_pairs_its_frees_by_size)
{
    const char *path = scratch_text("old.json", "["
        MEMORY(1, 1, ON_GPU(-4096)) "," MEMORY(2, 1, ON_GPU(512)) "," MEMORY(3, 1, ON_GPU(512)) ","
        MEMORY(4, 1, ON_GPU(-512)) "," MEMORY(5, 1, ON_GPU(-512)) "," MEMORY(6, 1, ON_GPU(8192)) "]");
    const command_result *run = expect(0, "replay", path, "--json");
    assert_int_equal(json_count(run->json, "peak_requested_bytes"), 8192);
    assert_int_equal(json_count(run->json, "earlier_blocks"), 1);
    assert_contains(run->err, "no addresses");
    path = scratch_text("none.json", "{\"traceEvents\": [" SPAN("cpu_op", "aten::add", 1, 1, 1) "]}");
    assert_contains(expect(2, "replay", path)->err, "profile_memory=True");
}
TEST(what_the_profiler_writes_against_the_rules_of_json_is_mended)
{
    const char *path = scratch_text("odd.json", "{\"traceName\": \"C:\\users\\x\\\\\", \"traceEvents\": ["
        "{\"ph\": \"X\", \"name\": \"a\tb \\\" nan\", \"args\": {\"a\": inf, \"b\": -nan, \"c\": [NaN, -Infinity, null]}},"
        SPAN("cpu_op", "infer nan", 0, 9, 1) "," MEMORY(1, 1, ON_GPU(512) ", \"Addr\": 512") "]}");
    assert_contains(expect(0, "convert", path, "-o", "-")->out, "s 1 infer nan\n");
}
/* clang-format on */

static vrk_status forget_events(void *document, vrk_value *dict)
{
    *dict = vrk_member(document, *dict, "ph") ? VRK_TOKEN : *dict;
    return VRK_OK;
}

/* A tree of all these values would take several times the file's 40 MB. */
TEST(json_is_read_as_a_stream)
{
    FILE *file = fopen(scratch_path("large.json"), "w");
    fputs("{\"traceEvents\": [", file);
    for (int i = 0; i < 300000; i++) {
        fputs("{\"ph\": \"X\", \"cat\": \"kernel\", \"name\": \"gemm\", \"ts\": 1, \"dur\": 2, "
              "\"args\": {\"grid\": [1, 2, 3], \"block\": [4, 5, 6], \"stream\": 7}},",
              file);
    }
    fputs(MEMORY(1, 1, ON_GPU(512) ", \"Addr\": 512") "]}", file);
    fclose(file);
    vrk_input input;
    vrk_document document = {.digest = forget_events};
    document.user_data = &document;
    assert_ok(vrk_input_open(scratch_path("large.json"), &input));
    assert_ok(vrk_input_close(&input, vrk_document_read_json(&input, &document)));
    assert_in_range(document.nodes.capacity, 1, 1000);
    assert_in_range(document.texts.capacity, 1, 1000);
    vrk_document_destroy(&document);
    assert_int_equal(json_count(replayed(scratch_path("large.json")), "events"), 1);
}

static vrk_status forget_entries(void *document, vrk_value *dict)
{
    *dict = vrk_member(document, *dict, "action") ? VRK_TOKEN : *dict;
    return VRK_OK;
}

/* So a snapshot of millions of allocations stays far below the limit on values. */
TEST(our_own_pickle_is_read_as_a_stream)
{
    expect(0, "convert", random_trace(1, 20000, 20), "-o", scratch_path("long.pickle"));
    vrk_input input;
    vrk_document document = {.digest = forget_entries};
    document.user_data = &document;
    assert_ok(vrk_input_open(scratch_path("long.pickle"), &input));
    assert_ok(vrk_input_close(&input, vrk_document_read_pickle(&input, &document)));
    assert_in_range(document.nodes.capacity, 1, 5000);
    vrk_document_destroy(&document);
}

TEST(a_lack_of_memory_is_called_that)
{
    static const char script[] = "ulimit -v 100000 && \"$0\" --version >/dev/null || exit 77; "
                                 "{ echo [; yes 1, | head -n 20000000; } | \"$0\" replay -";
    const command_result *run =
        run_program((const char *[]){"/bin/sh", "-c", script, VRK_COMMAND, NULL});
    if (run->exit_status == 77) {
        skip(); /* a sanitizer or an emulator needs more addresses than that */
    }
    assert_contains(check_exit(run, 2)->err, "the host has no memory");
}

TEST(a_long_log_that_begins_like_json_is_pointed_to_explain)
{
    FILE *file = fopen(scratch_path("job.log"), "w");
    for (int i = 0; i < 10000; i++) {
        fputs("[rank0]: step done\n", file);
    }
    fputs("[rank0]: RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 4.00 GiB "
          "total capacity; "
          "3.40 GiB already allocated; 0 bytes free; 3.46 GiB reserved in total by PyTorch)\n",
          file);
    fclose(file);
    assert_contains(expect(2, "tune", scratch_path("job.log"))->err, "vramkeep explain");
}

TEST(a_viewer_page_is_the_snapshot_in_it)
{
    const json_t *json = expect(1, "replay", CASE("viewer.html"), "--json")->json;
    assert_int_equal(json_count(json, "capacity_bytes"), 4 * GIB);
    assert_int_equal(json_count(json, "peak_reserved_bytes"), 3584 * MIB);
}

TEST(a_log_of_rmm_replays)
{
    assert_int_equal(json_count(replayed(CASE("rmm.csv")), "peak_requested_bytes"), 4 * MIB);
    const char *path =
        scratch_text("saved.csv", "Memory log\r\nThread;Time;Action;Pointer;Size;Stream\r\n"
                                  "7;23:59:59.5;allocate;0xa00;1.048.576;0x55\r\n"
                                  "7;23:59:59.6;allocate;(nil);0;0\r\n"
                                  "7;00:00:00:250000;allocate failure;0x0;4096;0x55\r\n"
                                  "7;00:00:01.0;free;0xa00;1048576;0x55\r\n7;00:0");
    assert_contains(
        expect(0, "convert", path, "-o", "-")->out,
        "t 86399500000\na 2560 1048576 85\nt 86400250000\no 4096 85 18446744073709551615\n"
        "t 86401000000\nf 2560\n");
    path = scratch_text("bad.csv",
                        "Thread,Time,Action,Pointer,Size,Stream\n7,1,allocate,0x1,many,0\n");
    assert_contains(expect(2, "replay", path)->err, "line 2: Size is \"many\"");
}

/* Three blocks of 10 MiB come and go, one at a time, in two places of one segment. */
static const char *history_without(const char *skipped)
{
    static const char *const actions[] = {"alloc", "free_requested", "free_completed"};
    FILE *file = fopen(scratch_path("skipped.json"), "w");
    fputs("{\"segments\": [], \"device_traces\": [[{\"action\": \"snapshot\"}", file);
    static const char entry[] = ", {\"action\": \"%s\", \"addr\": %zu, \"size\": %zu}";
    fprintf(file, entry, "segment_alloc", GIB, 20 * MIB);
    for (size_t i = 0; i < 9; i++) {
        if (!strstr(skipped, actions[i % 3])) {
            fprintf(file, entry, actions[i % 3], GIB + i / 3 % 2 * 2 * MIB, 10 * MIB);
        }
    }
    if (!strstr(skipped, "segment_free")) {
        fprintf(file, entry, "segment_free", GIB, 20 * MIB);
    }
    fputs("]]}", file);
    fclose(file);
    return scratch_path("skipped.json");
}

TEST(skipped_actions_leave_the_peak_right)
{
    static const char *const cases[][2] = {{"free_requested", NULL},
                                           {"free_completed", NULL},
                                           {"free_requested free_completed", "has no frees"},
                                           {"alloc", "has no allocations"},
                                           {"segment_free", "lacks some of its segments"}};
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        const command_result *run = expect(0, "replay", history_without(cases[i][0]), "--json");
        assert_int_equal(json_count(run->json, "peak_requested_bytes"), 10 * MIB);
        assert_int_equal(strstr(run->err, "skip_actions") != NULL, cases[i][1] != NULL);
        assert_contains(run->err, cases[i][1] ? cases[i][1] : "");
    }
}

TEST(five_thousand_streams_open)
{
    FILE *file = fopen(scratch_path("streams.trace"), "w");
    for (int i = 1; i <= 5000; i++) {
        fprintf(file, "a 1 4096 %d\nf 1\nrelease-stream %d\n", 16 * i, 16 * i);
    }
    fclose(file);
    assert_int_equal(json_count(replayed(scratch_path("streams.trace")), "events"), 10000);
}

int run_source_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_profiler_trace_replays_to_its_own_totals),
        cmocka_unit_test(operators_hold_what_is_allocated_within_them_on_their_thread),
        cmocka_unit_test(an_old_profiler_trace_pairs_its_frees_by_size),
        cmocka_unit_test(what_the_profiler_writes_against_the_rules_of_json_is_mended),
        cmocka_unit_test(json_is_read_as_a_stream),
        cmocka_unit_test(our_own_pickle_is_read_as_a_stream),
        cmocka_unit_test(a_lack_of_memory_is_called_that),
        cmocka_unit_test(a_long_log_that_begins_like_json_is_pointed_to_explain),
        cmocka_unit_test(a_viewer_page_is_the_snapshot_in_it),
        cmocka_unit_test(a_log_of_rmm_replays),
        cmocka_unit_test(skipped_actions_leave_the_peak_right),
        cmocka_unit_test(five_thousand_streams_open),
    };
    return run_isolated(tests);
}
