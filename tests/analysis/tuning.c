/* The search for the smallest device, and the advice built on it. */
#include "suite.h"
#include "tools/replay/capacity.h"

#define FRAGMENTED FIXTURE("streamed-1.trace")

static bool fits(const vrk_recording *recording, const vrk_settings *settings, size_t capacity)
{
    vrk_replay_plan plan = {.settings = *settings, .stops_at_oom = true};
    vrk_replay_result result;
    plan.settings.sim_capacity = capacity;
    assert_ok(vrk_replay(recording, &plan, &result));
    return result.ooms == 0;
}

/* The model tries every size in turn. */
TEST(the_search_finds_the_very_smallest_device)
{
    static const char *const confs[] = {"",
                                        "compat:pytorch",
                                        "expandable_segments:True",
                                        "max_split_size_mb:32",
                                        "headroom_mb:31,sim_outside_mb:10",
                                        "per_process_memory_fraction:0.8"};
    int uneven = 0;
    for (uint64_t seed = 0; seed < 24; seed++) {
        vrk_recording recording;
        vrk_settings settings = vrk_settings_default();
        vrk_min_capacity found;
        assert_ok(vrk_recording_load(random_trace(seed, 300, 27), &recording));
        assert_ok(vrk_settings_apply(&settings, confs[seed % VRK_COUNT(confs)], "test", NULL));
        assert_ok(
            vrk_find_min_capacity(&recording, &(vrk_replay_plan){.settings = settings}, &found));
        size_t smallest = vrk_round_up(found.peak_requested, 2 * MIB);
        while (!fits(&recording, &settings, smallest)) {
            smallest += 2 * MIB;
        }
        assert_true(found.is_proven);
        assert_int_equal(found.bytes, smallest);
        assert_true(!found.larger_failure || !fits(&recording, &settings, found.larger_failure));
        uneven += found.larger_failure > 0;
        vrk_recording_destroy(&recording);
    }
    assert_true(uneven > 0);
}

/* Of the rows of the table, those of the short traces and those where fitting is not monotonic.
 * With VRK_ALL_ROWS set, every one. */
TEST(the_smallest_device_is_near_pytorchs)
{
    FILE *table = fopen(shared_path("traces/pytorch-2.10.tsv"), "r");
    int compared = 0;
    for (char line[512]; fgets(line, sizeof line, table);) {
        double expected = strtod(strrchr(line, '\t'), NULL);
        const char *trace = strtok(line, "\t");
        const char *config = strtok(NULL, "\t");
        long events = strtol(strtok(NULL, "\t"), NULL, 10);
        bool is_default = !strcmp(config, "default");
        bool is_chosen = events < 10000 || (is_default && strstr(trace, "deeplab"));
        if (events == 0 || !(is_chosen || getenv("VRK_ALL_ROWS"))) {
            continue;
        }
        char name[sizeof line + 16];
        char conf[sizeof line + 16];
        snprintf(name, sizeof name, "traces/%s.trace", trace);
        snprintf(conf, sizeof conf, "compat:pytorch,%s", is_default ? "" : config);
        const json_t *json =
            expect(0, "replay", shared_path(name), "--conf", conf, "--min-capacity", "--json")
                ->json;
        double error = (double)json_count(json, "min_capacity_bytes") / expected - 1;
        double allowed = strstr(config, "expandable") ? 0.03 : 0.01;
        if (error > allowed || error < -allowed) {
            fail_msg("%s with %s is off by %.2f%%", trace, config, 100 * error);
        }
        compared++;
    }
    fclose(table);
    assert_true(compared >= 13);
}

TEST(every_row_of_the_ranking_is_what_replay_finds)
{
    const char *path = random_trace(5, 400, 28);
    json_t *tuning = json_incref(expect(0, "tune", path, "--json")->json);
    const json_t *ranking = json_object_get(tuning, "ranking");
    assert_in_range(json_array_size(ranking), 2, 5);
    for (size_t i = 0; i < json_array_size(ranking); i++) {
        const json_t *row = json_array_get(ranking, i);
        const json_t *replay =
            expect(0, "replay", path, "--conf", json_text(row, "conf"), "--min-capacity", "--json")
                ->json;
        long long smallest = json_count(row, "min_capacity_bytes");
        assert_int_equal(smallest, json_count(replay, "min_capacity_bytes"));
        assert_int_equal(json_count(row, "peak_reserved_bytes"),
                         json_count(replay, "peak_reserved_bytes"));
        char capacity[32];
        snprintf(capacity, sizeof capacity, "%lld", smallest);
        replay = expect(0, "replay", path, "--conf", json_text(row, "conf"), "--capacity", capacity,
                        "--json")
                     ->json;
        assert_int_equal(json_count(row, "driver_allocs"), json_count(replay, "driver_allocs"));
    }
    json_decref(tuning);
}

TEST(fragmentation_gets_a_cure_that_replay_confirms)
{
    const command_result *run = expect(0, "tune", FRAGMENTED);
    assert_contains(run->out, "export VRAMKEEP_ALLOC_CONF=");
    assert_contains(run->out, "simulated");
    assert_contains(run->out, "ends at the failure");
    json_t *tuning = json_incref(expect(0, "tune", FRAGMENTED, "--json")->json);
    assert_true(json_flag(tuning, "fits"));
    assert_false(json_flag(tuning, "marginal"));
    assert_int_equal(json_count(tuning, "capacity_bytes"), 4 * GIB);
    expect(0, "replay", FRAGMENTED, "--conf", json_text(tuning, "conf"));
    json_decref(tuning);
}

TEST(it_says_how_much_is_missing_and_when_a_fit_is_marginal)
{
    const char *path = scratch_text("full", "a 1 524288000\na 2 524288000\n");
    const json_t *json = expect(1, "tune", path, "--capacity", "900MiB", "--json")->json;
    assert_false(json_flag(json, "fits"));
    assert_int_equal(json_count(json, "missing_bytes"), 100 * MIB);
    assert_contains(json_text(json, "verdict"), "No setting can help");
    assert_string_equal(json_text(json, "line"), "");
    assert_contains(expect(0, "tune", path, "--capacity", "1010MiB")->out, "marginal");
    const command_result *run = expect(0, "tune", path, "--capacity", "2GiB");
    assert_contains(run->out, "nothing to change");
    assert_lacks(run->out, "Warning");
}

TEST(pytorch_is_offered_only_its_own_settings)
{
    const char *path = VRK_SOURCE_DIR "/examples/traces/shape_vit_train_eval.trace";
    const command_result *run = expect(0, "tune", path, "--for", "pytorch", "--capacity", "10GiB");
    assert_contains(run->out, "expandable_segments:True (estimate)");
    assert_contains(run->out, "export PYTORCH_CUDA_ALLOC_CONF=");
    assert_lacks(run->out, "page_size_mb");
    assert_lacks(run->out, "compat");
    assert_contains(expect(2, "tune", path, "--for", "jax")->err, "pytorch or vramkeep");
}

TEST(recorded_limits_are_kept_and_survived_failures_can_be_left_out)
{
    const char *path = scratch_text("limited", "c 8589934592\ng memory_limit_mb:100\n"
                                               "o 209715200 0 8589934592\na 1 1000\n");
    assert_contains(expect(1, "tune", path)->out, "--skip-failures");
    const json_t *json = expect(0, "tune", path, "--skip-failures", "--json")->json;
    assert_int_equal(json_count(json, "capacity_bytes"), 100 * MIB);
    assert_string_equal(json_text(json, "conf"), "memory_limit_mb:100");
}

TEST(split_sizes_above_every_segment_cost_no_replay)
{
    const char *small = scratch_text("small", "a 1 4096\n");
    const char *large = scratch_text("large", "a 1 209715200\n");
    long long fewest = json_count(expect(0, "tune", small, "--json")->json, "candidates_tried");
    assert_int_equal(json_count(expect(0, "tune", large, "--json")->json, "candidates_tried"),
                     fewest + 3);
}

TEST(the_ratio_is_offered_where_it_holds_less_and_kept_where_it_was_set)
{
#define GROWING "a 1 209715200\nf 1\na 1 314572800\nf 1\na 1 419430400\nf 1\n"
    const char *path = scratch_text("growing", GROWING);
    const json_t *json = expect(0, "tune", path, "--capacity", "8GiB", "--json")->json;
    assert_contains(json_text(json, "verdict"), "add max_reserved_ratio:1.1.");
    assert_contains(json_text(json, "verdict"), "2 times in the first pass and 0 in the second");
    long long offered = json_count(json_object_get(json, "to_share"), "peak_reserved_bytes");
    json = expect(0, "replay", path, "--capacity", "8GiB", "--passes", "2", "--conf",
                  "max_reserved_ratio:1.1", "--json")
               ->json;
    assert_int_equal(json_count(json, "peak_reserved_bytes"), offered);
    assert_int_equal(offered, 400 * MIB);
    assert_lacks(expect(0, "tune", path, "--capacity", "8GiB", "--for", "pytorch")->out, "ratio");
    assert_lacks(expect(0, "tune", scratch_text("tight", "a 1 209715200\n"))->out, "ratio");
    json = expect(0, "tune", scratch_text("set", "g max_reserved_ratio:1.2\n" GROWING), "--json")
               ->json;
    assert_contains(json_text(json, "conf"), "max_reserved_ratio:1.2");
}

TEST(an_absurd_request_has_no_cure)
{
    const char *path = scratch_text("absurd", "a 1 18446744073709551615\n");
    assert_contains(expect(1, "tune", path)->out, "overflowed");
}

int run_tuning_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_search_finds_the_very_smallest_device),
        cmocka_unit_test(the_smallest_device_is_near_pytorchs),
        cmocka_unit_test(every_row_of_the_ranking_is_what_replay_finds),
        cmocka_unit_test(fragmentation_gets_a_cure_that_replay_confirms),
        cmocka_unit_test(it_says_how_much_is_missing_and_when_a_fit_is_marginal),
        cmocka_unit_test(pytorch_is_offered_only_its_own_settings),
        cmocka_unit_test(recorded_limits_are_kept_and_survived_failures_can_be_left_out),
        cmocka_unit_test(split_sizes_above_every_segment_cost_no_replay),
        cmocka_unit_test(the_ratio_is_offered_where_it_holds_less_and_kept_where_it_was_set),
        cmocka_unit_test(an_absurd_request_has_no_cure),
    };
    return run_isolated(tests);
}
