/* That the benchmarks measure what they say. No case depends on a time. */
#include "harness/runner.h"
#include "support/check.h"
#include "support/command.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static atomic_size_t allocations, live_bytes, peak_bytes, wrong_frees;

static void *receipt_for(size_t size, vrk_stream stream)
{
    return (void *)(size << 16 | (uintptr_t)stream);
}

static void *give_receipt(void *state, size_t size, vrk_stream stream)
{
    (void)state;
    allocations++;
    peak_bytes = vrk_max(peak_bytes, atomic_fetch_add(&live_bytes, size) + size);
    return receipt_for(size, stream);
}

static void check_receipt(void *state, void *ptr, size_t size, vrk_stream stream)
{
    (void)state;
    wrong_frees += ptr != receipt_for(size, stream);
    live_bytes -= size;
}

static const bench_contestant auditor = {NULL, give_receipt, check_receipt, NULL};

static const char *trace_load(const char *text)
{
    static char name[4096];
    snprintf(name, sizeof name, "trace:%s", scratch_file("t.trace", text, strlen(text)));
    return name;
}

TEST(every_free_names_its_own_allocation_and_every_pass_is_alike)
{
    const char *names[] = {"hot",
                           "named-size-3MiB",
                           "random-300",
                           "holes-301",
                           "handoff",
                           "two-streams",
                           trace_load("a 1 100 0\na 2 0 0\na 3 7 5\nf 1\nf 2\na 1 50 5\n")};
    static bench_load loads[VRK_COUNT(names)];
    for (size_t i = 0; i < VRK_COUNT(names); i++) {
        bench_load *load = &loads[i];
        bench_runner *runner;
        bench_warmth warmth;
        bench_round round;
        live_bytes = peak_bytes = 0;
        assert_ok(bench_load_make(names[i], load));
        assert_ok(bench_start(load, &auditor, &bench_simulated_platform, &runner));
        assert_ok(bench_warm(runner, 1, 1000, &warmth));
        size_t live_when_warm = live_bytes;
        allocations = 0;
        assert_ok(bench_play(runner, load->loops[0].count, &round));
        assert_int_equal(allocations, (size_t)(round.pairs + 0.5) * (size_t)load->threads);
        assert_int_equal(live_bytes, live_when_warm);
        assert_int_equal(wrong_frees, 0);
        assert_true(load->threads > 1 || peak_bytes == load->peak_bytes);
    }
}

TEST(a_contestant_past_its_limit_is_stopped)
{
    static bench_load load;
    bench_runner *runner;
    bench_warmth warmth;
    assert_ok(bench_load_make("hot", &load));
    assert_ok(bench_start(&load, &auditor, &bench_simulated_platform, &runner));
    assert_ok(bench_warm(runner, 1000, 1e-9, &warmth));
    assert_false(warmth.is_warm);
    assert_true(allocations < 1000 * load.loop_pairs);
}

TEST(bad_loads_are_named)
{
    const char *names[] = {"",
                           "hott",
                           "random-",
                           "random-1",
                           "holes-1e12",
                           "size-0",
                           "named-handoff",
                           "trace:/no/such/file",
                           trace_load("a 1 0 0\n")};
    for (size_t i = 0; i < VRK_COUNT(names); i++) {
        bench_load load;
        assert_int_not_equal(bench_load_make(names[i], &load), VRK_OK);
    }
    const command_result *result = run_program((const char *[]){BENCH_COMMAND, "hott", NULL});
    assert_int_equal(result->exit_status, 2);
    assert_contains(result->err, "no load \"hott\"");
}

TEST(with_no_gpu_it_says_so_and_compares_with_no_cache)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    const command_result *result =
        run_program((const char *[]){BENCH_COMMAND, "--json", "size-3MiB", NULL});
    assert_int_equal(result->exit_status, 0);
    assert_true(json_is_true(json_object_get(result->json, "simulated")));
    const json_t *load = json_array_get(json_object_get(result->json, "loads"), 0);
    const json_t *cached = json_object_get(json_object_get(load, "vramkeep"), "driver_calls");
    const json_t *uncached = json_object_get(json_object_get(load, "uncached"), "driver_calls");
    assert_true(json_is_number(cached) && json_number_value(cached) == 0);
    assert_true(json_number_value(uncached) == 2);
}

/* The stand-in's own accounts must agree with the library's. */
TEST(the_stand_in_sees_what_replay_reports)
{
#ifdef BENCH_FOLDER
    const char *trace = VRK_SOURCE_DIR "/examples/traces/shape_resnet50_train.trace";
    const json_t *replayed = run_vramkeep("replay", trace, "--json")->json;
    long long reserved = json_count(replayed, "peak_reserved_bytes");
    long long driver_allocs = json_count(replayed, "driver_allocs");
    char load[4096];
    snprintf(load, sizeof load, "trace:%s", trace);
    setenv("LD_LIBRARY_PATH", BENCH_FOLDER "/standin", 1);
    const char *worker = BENCH_FOLDER "/bench_worker";
    const char *module = BENCH_FOLDER "/vramkeep.so";
    const json_t *measured =
        run_program((const char *[]){worker, "memory", module, "bench_vramkeep", load, "100", NULL})
            ->json;
    assert_int_equal(json_count(measured, "peak_reserved_bytes"), reserved);
    assert_int_equal(json_count(measured, "driver_allocs"), driver_allocs);
    assert_in_range(json_count(measured, "min_capacity_bytes"),
                    json_count(measured, "peak_requested_bytes"), reserved - 1);
#else
    skip();
#endif
}

#ifdef BENCH_FOLDER
/* The second answer of a worker that is asked for one round. */
static json_t *play_round(const char *contestant, const char *load)
{
    const char *worker = BENCH_FOLDER "/bench_worker";
    const char *module = BENCH_FOLDER "/vramkeep.so";
    setenv("LD_LIBRARY_PATH", BENCH_FOLDER "/standin", 1);
    const command_result *result =
        run_program((const char *[]){"/bin/sh", "-c", "echo round | \"$@\"", "sh", worker, "time",
                                     module, contestant, load, "100", NULL});
    assert_int_equal(result->exit_status, 0);
    assert_contains(result->out, "\n\n{");
    json_t *round = json_loads(strstr(result->out, "\n\n{"), 0, NULL);
    assert_non_null(round);
    return round;
}

static void assert_bill(const char *contestant, const char *load, int calls, int ns)
{
    json_t *round = play_round(contestant, load);
    assert_true(json_number_value(json_object_get(round, "driver_calls")) == calls);
    assert_true(json_number_value(json_object_get(round, "driver_ns")) == ns);
    json_decref(round);
}

static double scale_figure(const json_t *results, const char *scene, const char *key)
{
    const json_t *figure =
        json_object_get(json_object_get(json_object_get(results, "calls"), scene), key);
    assert_true(json_is_number(figure));
    return json_number_value(figure);
}
#endif

TEST(every_entry_point_plays_and_is_charged_for_its_driver_calls)
{
#ifdef BENCH_FOLDER
    const char *others[] = {"bench_options", "bench_pool",     "bench_free_on_stream",
                            "bench_sync",    "bench_handler",  "bench_torch",
                            "bench_cupy",    "bench_recorded", "bench_pinned"};
    for (size_t i = 0; i < VRK_COUNT(others); i++) {
        json_decref(play_round(others[i], "named-hot"));
    }
    assert_bill("bench_vramkeep", "hot", 1, 34);
    assert_bill("bench_vramkeep", "alternating", 2, 25 + 34);
    assert_bill("bench_registered", "hot", 0, 0);
#else
    skip();
#endif
}

TEST(pausing_copies_the_whole_pool_unless_it_discards)
{
#ifdef BENCH_FOLDER
    const command_result *result =
        run_program((const char *[]){BENCH_FOLDER "/bench_pausing", NULL});
    assert_int_equal(result->exit_status, 0);
    const char *discarding = strstr(result->out, "discarding");
    assert_non_null(discarding);
    assert_contains(strstr(result->out, "Resume"), "16.00 GiB");
    assert_lacks(discarding, "GiB");
#else
    skip();
#endif
}

TEST(scale_sets_the_scenes_that_it_names)
{
#ifdef BENCH_FOLDER
    const char *scale = BENCH_FOLDER "/bench_scale";
    const command_result *result = run_program(
        (const char *[]){scale, "--json", "fences:50", "blocks:50", "ended-threads:3", NULL});
    assert_int_equal(result->exit_status, 0);
    /* A fence costs an event, and a block only the question of whose stream it is. */
    assert_true(scale_figure(result->json, "fences:50", "add_calls") >=
                scale_figure(result->json, "blocks:50", "add_calls") + 1);
    assert_true(scale_figure(result->json, "ended-threads:3", "add_calls") >= 1);
    assert_non_null(json_object_get(json_object_get(result->json, "queries"), "blocks:50"));

    result = run_program((const char *[]){scale, "blocks:-1", NULL});
    assert_int_equal(result->exit_status, 2);
    assert_contains(result->err, "no scene \"blocks:-1\"");
#else
    skip();
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_free_names_its_own_allocation_and_every_pass_is_alike),
        cmocka_unit_test(a_contestant_past_its_limit_is_stopped),
        cmocka_unit_test(bad_loads_are_named),
        cmocka_unit_test(with_no_gpu_it_says_so_and_compares_with_no_cache),
        cmocka_unit_test(the_stand_in_sees_what_replay_reports),
        cmocka_unit_test(every_entry_point_plays_and_is_charged_for_its_driver_calls),
        cmocka_unit_test(pausing_copies_the_whole_pool_unless_it_discards),
        cmocka_unit_test(scale_sets_the_scenes_that_it_names),
    };
    return run_isolated(tests);
}
