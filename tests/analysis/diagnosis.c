/* Replays are checked against their recordings, and advice follows what the recording shows. */
#include "suite.h"
#include "tools/replay/conditions.h"

static const json_t *replay_exactly(int status, const char *path)
{
    const json_t *json = expect(status, "replay", path, "--json")->json;
    assert_string_equal(json_text(json_object_get(json, "check"), "match"), "exact");
    return json;
}

static const json_t *tuned(int status, const char *path)
{
    return expect(status, "tune", path, "--json")->json;
}

TEST(the_shared_snapshots_replay_to_the_peaks_of_their_gpus)
{
    static const struct {
        const char *name;
        long long peak;
    } files[] = {{"snapshots/gpu_cs336_medium_infer_ctx512.pickle", 1981808640},
                 {"snapshots/gpu_decomfl.pickle", 1897922560},
                 {"snapshots/gpu_selectn_multistream.pickle", 22519218176},
                 {"snapshots/gpu_qwen05b_h100.profiler.json.gz", 2629828608}};
    for (size_t i = 0; i < VRK_COUNT(files); i++) {
        assert_int_equal(
            json_count(replay_exactly(0, shared_path(files[i].name)), "peak_reserved_bytes"),
            files[i].peak);
    }
}

TEST(a_page_has_one_peak_as_recorded)
{
    expect(0, "report", shared_path("snapshots/gpu_selectn_multistream.pickle"), "-o",
           scratch_path("page.html"));
    const json_t *page = data_of_page(scratch_path("page.html"));
    const json_t *ranking = json_object_get(json_object_get(page, "tuning"), "ranking");
    size_t row = 0;
    while (!json_flag(json_array_get(ranking, row), "as_recorded")) {
        row++;
    }
    assert_int_equal(json_count(json_array_get(ranking, row), "peak_reserved_bytes"),
                     json_count(page, "peak_reserved"));
    assert_lacks(json_text(json_object_get(page, "tuning"), "verdict"), "nothing to change");
}

TEST(a_graphs_idle_memory_is_held)
{
    const char *path = CASE("graph_pool.json");
    for (int round = 0; round < 3; round++) {
        assert_int_equal(json_count(replay_exactly(1, path), "capacity_bytes"), 8 * GIB);
        const char *verdict = json_text(tuned(1, path), "verdict");
        assert_contains(verdict, "it needs 9.00 GiB, and there is room for 8.00 GiB");
        assert_contains(verdict, "4.00 GiB is held by CUDA graphs");
        const char *next = scratch_path(round ? "again.pickle" : "again.trace");
        expect(0, "convert", round == 2 ? CASE("graph_pool.json") : path, "-o", next);
        path = next;
    }
    expect(0, "report", path, "-o", scratch_path("page.html"));
    assert_contains(json_text(data_of_page(scratch_path("page.html")), "headline"), "graphs hold");
}

#define GRAPH(number) "with 0x" #number "00000000 0 0x8000\na 1 1073741824\nf 1\n"

TEST(graphs_are_advised_to_share_a_pool_and_give_it_up_when_they_go)
{
    const char *path = scratch_text("three", "c 2684354560\n" GRAPH(1) GRAPH(2) GRAPH(3));
    assert_contains(json_text(tuned(1, path), "verdict"),
                    "If the 3 pools were one, it would need 1.00 GiB as recorded, which fits");
    path = scratch_text("gone", GRAPH(1) "graphs-gone 0x100000000\n" GRAPH(2));
    assert_int_equal(json_count(expect(0, "replay", path, "--json")->json, "peak_reserved_bytes"),
                     GIB);
    replay_exactly(
        0, scratch_text("emptied",
                        "w pytorch\nwith 7\nn 0x200000 2097152 0\na 0x200000 512\nf 0x200000\n"
                        "e\nr 0x200000 2097152 0\n"));
}

TEST(ties_go_by_address_unless_the_recording_shows_that_they_went_by_age)
{
    assert_int_equal(
        json_count(replay_exactly(0, CASE("tie_by_address.json")), "peak_reserved_bytes"),
        300 * MIB);
    const char *path = scratch_text(
        "age", "w pytorch\nn 0x80000000 209715200 0\na 1 209715200\nf 1\na 1 104857600\n"
               "a 2 104857600\nn 0x40000000 104857600 0\na 3 104857600\nf 2\nf 3\n"
               "a 2 104857600\nf 1\nn 0x20000000 209715200 0\na 1 209715200\n");
    assert_int_equal(json_count(replay_exactly(0, path), "peak_reserved_bytes"), 500 * MIB);
}

TEST(pytorchs_pages_are_2_and_20_mebibytes)
{
    const char *path =
        scratch_text("small", "w pytorch\ng expandable_segments:True\na 1 512\na 2 9437184\n");
    assert_int_equal(json_count(expect(0, "replay", path, "--json")->json, "peak_reserved_bytes"),
                     22 * MIB);
}

TEST(a_cache_emptied_in_a_loop_is_emptied_in_the_replay)
{
    assert_int_equal(json_count(replay_exactly(0, CASE("empty_cache_loop.json")), "driver_allocs"),
                     20);
}

TEST(a_flush_shows_a_full_device_unless_its_stack_names_empty_cache)
{
    const json_t *json = replay_exactly(0, CASE("full_device.json"));
    assert_int_equal(json_count(json, "peak_reserved_bytes"), 600 * MIB);
    assert_int_equal(json_count(json, "capacity_bytes"), 600 * MIB);
    const char *path = case_with(
        "full_device.json", "\"segment_free\",",
        "\"segment_free\", \"frames\": [{\"name\": \"empty_cache\", \"filename\": \"m.py\"}],");
    json = replay_exactly(0, path);
    assert_int_equal(json_count(json, "peak_reserved_bytes"), 600 * MIB);
    assert_true(json_is_null(json_object_get(json, "capacity_bytes")));
}

TEST(expandable_segments_are_not_advised_where_they_do_not_exist)
{
    assert_string_equal(json_text(tuned(0, CASE("expandable_not_in_force.json")), "conf"),
                        "max_split_size_mb:32");
    assert_contains(expect(0, "tune", CASE("expandable_not_in_force.json"))->out,
                    "fixed ones were in force");
    assert_string_equal(json_text(tuned(0, CASE("pytorch_2_0.json")), "conf"),
                        "max_split_size_mb:32");
    expect(0, "convert", CASE("pytorch_2_0.json"), "-o", scratch_path("old.pickle"));
    assert_lacks(expect(0, "tune", scratch_path("old.pickle"))->out, "expandable");
}

TEST(the_line_keeps_the_other_settings_and_is_safe_to_paste)
{
    assert_contains(json_text(tuned(0, CASE("other_settings.json")), "line"),
                    ",pinned_use_cuda_host_register:True,pinned_num_register_threads:8,graph_"
                    "capture_record_stream_reuse:True");
    const char *path = case_with("other_settings.json", "threads:8",
                                 "threads:$(x),garbage_collection_threshold:0.8");
    const char *line = json_text(tuned(0, path), "line");
    assert_contains(line, "garbage_collection_threshold:0.8");
    assert_contains(line, "CONF='");
    assert_int_equal(line[strlen(line) - 1], '\'');
}

TEST(a_cap_is_named_with_how_far_to_raise_it)
{
    const char *verdict = json_text(tuned(1, CASE("cap.json")), "verdict");
    assert_contains(verdict, "memory fraction");
    assert_contains(
        verdict,
        "room for 8.00 GiB. Raise the cap to 6.04 GiB or more, which is a fraction of 0.76");
    assert_contains(json_text(replay_exactly(1, CASE("cap.json")), "first_oom_message"),
                    "memory_fraction");

    const json_t *json =
        tuned(0, case_with("cap.json", "CONF\":\"", "CONF\":\"per_process_memory_fraction:0.5"));
    assert_int_equal(json_count(json, "capacity_bytes"), 4 * GIB);
    assert_contains(json_text(json, "conf"), "per_process_memory_fraction:0.5");

    const char *path =
        scratch_text("ours", "c 8589934592\ng memory_limit_mb:100\no 209715200 0 8589934592\n");
    assert_contains(json_text(tuned(1, path), "verdict"), "which is memory_limit_mb:200");
}

TEST(the_neighbours_share_comes_first)
{
    const char *path =
        scratch_text("shared", "c 42949672960\na 1 7516192768\no 2147483648 0 1073741824\n");
    const char *verdict = json_text(tuned(1, path), "verdict");
    assert_ptr_equal(verdict, strstr(verdict, "Other processes"));
    assert_contains(verdict, "32.00 GiB of the device's 40.00 GiB");
    assert_contains(verdict, "if they held 1.00 GiB less");
    assert_lacks(verdict, "leak");
    assert_contains(json_text(replay_exactly(1, path), "first_oom_message"), "held outside");
    expect(0, "report", path, "-o", scratch_path("page.html"));
    assert_contains(json_text(data_of_page(scratch_path("page.html")), "headline"), "another user");
}

TEST(a_neighbour_that_came_late_fails_only_the_request_that_it_failed)
{
    const char *path = scratch_text(
        "late", "c 8589934592\nn 0x100000000 6442450944 0\na 0x100000000 6442450944\n"
                "f 0x100000000\nr 0x100000000 6442450944 0\ne\no 2147483648 0 1073741824\n");
    assert_int_equal(json_count(replay_exactly(1, path), "ooms"), 1);
}

TEST(a_failed_run_is_never_called_fine)
{
    const char *path = scratch_text("refused", "c 85899345920\no 1073741824 0 85899345920\n");
    const json_t *json = tuned(1, path);
    assert_false(json_flag(json, "fits"));
    assert_contains(json_text(json, "verdict"), "refused though the device had 80.00 GiB free");
    assert_string_equal(json_text(json_object_get(json, "check"), "match"), "poor");
    const char *out = expect(0, "replay", path)->out;
    assert_ptr_equal(out, strstr(out, "A replay does not match"));
    expect(0, "report", path, "-o", scratch_path("page.html"));
    assert_contains(json_text(data_of_page(scratch_path("page.html")), "headline"), "refused");
}

TEST(failures_in_a_row_all_count_unless_they_are_tries_of_one_request)
{
#define FAILS "o 209715200 0 104857600"
#define STACKS "k 1 1 f\tx.c\nk 2 2 g\tx.c\n"
    static const struct {
        const char *trace;
        size_t missing;
    } cases[] = {
        {FAILS "\n" FAILS "\n", 300 * MIB},
        {STACKS FAILS " 1\n" FAILS " 2\n", 300 * MIB},
        {STACKS FAILS " 1\n" FAILS " 1\n", 100 * MIB},
        {FAILS "\ne\n" FAILS "\n", 100 * MIB},
        {FAILS "\no 157286400 0 104857600\n", 100 * MIB},
        {FAILS "\n" FAILS "\n" FAILS "\n" FAILS "\n" FAILS "\n" FAILS "\n" FAILS "\n" FAILS
               "\n" FAILS "\n",
         100 * MIB},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        assert_int_equal(
            json_count(tuned(1, scratch_text("twice", cases[i].trace)), "missing_bytes"),
            cases[i].missing);
    }
}

TEST(a_failure_may_come_before_the_history_begins)
{
    char trace[1024] = "o 4194304 0 0\n";
    for (int i = 0; i < 100; i++) {
        vrk_append(trace, sizeof trace, "m x\n%s", i == 99 ? "h\n" : "");
    }
    replay_exactly(1, scratch_text("early", trace));
}

TEST(changes_of_settings_are_followed)
{
    const char *path =
        scratch_text("changed", "a 1 1300000\nf 1\ng roundup_power2_divisions:1\na 1 4194305\nf 1\n"
                                "g\na 1 8000000\n");
    assert_int_equal(json_count(expect(0, "replay", path, "--json")->json, "peak_allocated_bytes"),
                     8 * MIB);
}

#define GROWS "a 1 20971520\na 2 104857600\nf 2\nf 1\na 3 125829120\nf 3\n"

TEST(each_pass_has_its_own_figures)
{
    const json_t *json =
        expect(0, "replay", scratch_text("t", GROWS), "--passes", "3", "--json")->json;
    const json_t *passes = json_object_get(json, "passes");
    assert_int_equal(json_array_size(passes), 3);
    assert_int_equal(json_count(json_array_get(passes, 0), "driver_calls"), 3);
    assert_int_equal(json_count(json_array_get(passes, 2), "driver_calls"), 0);
    assert_int_equal(json_count(json, "host_waits"), 0);
    json = expect(0, "replay", scratch_path("t"), "--passes", "2", "--capacity", "130MiB", "--json")
               ->json;
    assert_true(json_count(json_array_get(json_object_get(json, "passes"), 0), "host_waits") > 0);
    assert_contains(expect(2, "replay", scratch_path("t"), "--passes", "0")->err, "from 1 to 1000");
}

/* The second pass finds the last block's segment in the cache, and pins it with a smaller block. */
TEST(advice_fits_a_second_pass)
{
    const char *path =
        scratch_text("once", "a 1 20971520\na 2 115343360\nf 2\nf 1\na 3 125829120\n");
    expect(0, "replay", path, "--capacity", "136MiB");
    expect(1, "replay", path, "--capacity", "136MiB", "--passes", "2");
    json_t *json = json_incref(expect(0, "tune", path, "--capacity", "136MiB", "--json")->json);
    assert_contains(json_text(json, "verdict"), "As recorded it fits once");
    assert_true(json_flag(json, "fits_twice"));
    expect(0, "replay", path, "--capacity", "136MiB", "--passes", "2", "--conf",
           json_text(json, "conf"));
    json_decref(json);
}

/* Whatever a replay did, on whatever device, is inferred from its snapshot and done again. */
TEST(a_replay_of_a_replay_is_exact)
{
    static const char *const confs[] = {"", "compat:pytorch", "expandable_segments:True",
                                        "max_split_size_mb:32"};
    for (uint64_t seed = 0; seed < 32; seed++) {
        vrk_recording recording;
        vrk_replay_plan plan = {.settings = vrk_settings_default()};
        assert_ok(vrk_recording_load(random_trace(seed, 400, 27), &recording));
        recording.settings = strdup(confs[seed % VRK_COUNT(confs)]);
        assert_ok(vrk_settings_apply(&plan.settings, recording.settings, "test", NULL));
        plan.settings.sim_capacity = (300 + 20 * seed) * MIB;
        assert_ok(vrk_place(&recording, &plan, false));
        vrk_conditions conditions;
        assert_ok(vrk_infer_conditions(&recording, NULL, &conditions));
        if (conditions.check.match != VRK_MATCH_EXACT) {
            fail_msg("seed %d: %s", (int)seed, vrk_check_in_words(&conditions.check).text);
        }
        vrk_recording_destroy(&recording);
    }
}

TEST(earlier_pages_start_with_their_holes)
{
    const char *path =
        scratch_text("pages", "g expandable_segments:True,page_size_mb:2\n"
                              "n 0x100000000 104857600 0 expandable\n"
                              "a 0x101400000 20971520\na 0x105000000 20971520\nh\n"
                              "n 0x106400000 62914560 0 expandable\na 0x106400000 62914560\n");
    const json_t *json = replay_exactly(0, path);
    assert_int_equal(json_count(json, "peak_reserved_bytes"), 160 * MIB);
    assert_int_equal(json_count(json, "peak_allocated_bytes"), 100 * MIB);
}

int run_diagnosis_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_shared_snapshots_replay_to_the_peaks_of_their_gpus),
        cmocka_unit_test(a_page_has_one_peak_as_recorded),
        cmocka_unit_test(a_graphs_idle_memory_is_held),
        cmocka_unit_test(graphs_are_advised_to_share_a_pool_and_give_it_up_when_they_go),
        cmocka_unit_test(ties_go_by_address_unless_the_recording_shows_that_they_went_by_age),
        cmocka_unit_test(pytorchs_pages_are_2_and_20_mebibytes),
        cmocka_unit_test(a_cache_emptied_in_a_loop_is_emptied_in_the_replay),
        cmocka_unit_test(a_flush_shows_a_full_device_unless_its_stack_names_empty_cache),
        cmocka_unit_test(expandable_segments_are_not_advised_where_they_do_not_exist),
        cmocka_unit_test(the_line_keeps_the_other_settings_and_is_safe_to_paste),
        cmocka_unit_test(a_cap_is_named_with_how_far_to_raise_it),
        cmocka_unit_test(the_neighbours_share_comes_first),
        cmocka_unit_test(a_neighbour_that_came_late_fails_only_the_request_that_it_failed),
        cmocka_unit_test(a_failed_run_is_never_called_fine),
        cmocka_unit_test(failures_in_a_row_all_count_unless_they_are_tries_of_one_request),
        cmocka_unit_test(a_failure_may_come_before_the_history_begins),
        cmocka_unit_test(changes_of_settings_are_followed),
        cmocka_unit_test(each_pass_has_its_own_figures),
        cmocka_unit_test(advice_fits_a_second_pass),
        cmocka_unit_test(a_replay_of_a_replay_is_exact),
        cmocka_unit_test(earlier_pages_start_with_their_holes),
    };
    return run_isolated(tests);
}
