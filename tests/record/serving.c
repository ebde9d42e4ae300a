/* Resizes, reserves, limits and pauses, in recordings and scopes. */
#include "suite.h"
#include "tools/recording/layout.h"
#include "tools/replay/replay.h"

#include <pthread.h>
#include <string.h>

#define TRACE scratch_path("run.trace")
#define SNAPSHOT scratch_path("run.pickle")

static void assert_replays_exactly(const char *path)
{
    const command_result *run = run_vramkeep("replay", path, "--json");
    assert_contains(run->out, "\"match\": \"exact\"");
    assert_int_equal(json_count(run->json, "peak_allocated_bytes"), vrk_max_memory_allocated(0));
}

/* What a reader gets by adding up, with no idea of resizes or pauses. */
static void assert_recording_adds_up(vrk_recording recording)
{
    size_t requested = 0;
    size_t reserved = 0;
    for (const vrk_step *step = recording.steps; step < recording.steps + recording.step_count;
         step++) {
        requested += step->kind == VRK_STEP_ALLOC ? step->size : -step->size;
    }
    for (size_t i = 0; i < recording.notes.count; i++) {
        reserved = vrk_reserved_after(&recording.notes.items[i], reserved);
    }
    assert_int_equal(requested, stats_of(0).requested_bytes.all.current);
    assert_int_equal(reserved, vrk_memory_reserved(0));
    assert_int_equal(recording.lacks, 0);
    vrk_layout layout;
    vrk_cursor end = {recording.step_count, recording.notes.count, NULL};
    assert_ok(vrk_layout_at(&recording, end, &layout));
    assert_int_equal(layout.requested, requested);
    assert_int_equal(layout.reserved, reserved);
    vrk_layout_destroy(&layout);
    vrk_recording_destroy(&recording);
}

static void assert_adds_up(const char *path)
{
    assert_recording_adds_up(load(path, 0));
}

static void *allocate_growable(size_t size)
{
    void *block;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = GIB;
    assert_ok(vrk_malloc_ex(&block, size, NULL, &options));
    return block;
}

static void assert_fine_or(vrk_status status, vrk_status other)
{
    if (status != VRK_ERROR_OUT_OF_MEMORY && status != VRK_ERROR_PAUSED && status != other) {
        assert_ok(status);
    }
}

static void serve_at_random(uint64_t seed, bool pauses)
{
    void *live[20] = {0};
    vrk_pool pools[3] = {VRK_POOL_DEFAULT};
    assert_ok(vrk_pool_open(&pools[1], "chat"));
    assert_ok(vrk_pool_open(&pools[2], NULL));
    assert_ok(vrk_pool_set_limit(pools[1], 150 * MIB));
    for (int i = 0; i < 1000; i++) {
        vrk_stream stream = (vrk_stream)(0x100 * random_below(&seed, 2));
        vrk_pool pool = pools[1 + random_below(&seed, 2)];
        void **block = &live[random_below(&seed, VRK_COUNT(live))];
        size_t size = random_size(&seed, 19) * 1000;
        size_t choice = random_below(&seed, 100);
        vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
        options.max_size = choice % 3 == 0 ? GIB : 0;
        options.flags = choice % 9 == 1 ? VRK_ALLOC_EXPORTABLE : 0;
        assert_ok(vrk_pool_use(options.flags ? VRK_POOL_DEFAULT : pools[random_below(&seed, 3)]));
        if (choice < 2) {
            assert_ok(vrk_pool_set_limit(pool, choice ? 2 * size : VRK_NO_LIMIT));
        } else if (choice < 4) {
            assert_fine_or(vrk_reserve(size, stream), VRK_OK);
        } else if (choice < 8 && pauses) {
            assert_ok(vrk_pool_pause(pool, VRK_PAUSE_DISCARD));
        } else if (choice < 16) {
            assert_fine_or(vrk_pool_resume(pool), VRK_OK);
        } else if (choice < 50 && *block) {
            assert_fine_or(vrk_resize(*block, size), VRK_ERROR_NOT_SUPPORTED);
        } else {
            assert_ok(vrk_free(*block));
            assert_fine_or(vrk_malloc_ex(block, size, stream, &options), VRK_OK);
        }
    }
}

/* The model is the library itself: a replay must make its driver calls, and meet its failures. */
static void assert_recordings_hold_everything(bool is_expandable, uint64_t seed)
{
    configure("driver:sim,sim_capacity_mb:600,record_events:100000,expandable_segments:%s,"
              "record_file:%s",
              is_expandable ? "True" : "False", TRACE);
    serve_at_random(seed, is_expandable);
    assert_true(stats_of(0).num_ooms > 0);
    assert_ok(vrk_flush_recording());
    assert_ok(vrk_save_snapshot(SNAPSHOT));

    assert_int_equal(run_vramkeep("convert", SNAPSHOT, "-o", scratch_path("a.trace"))->exit_status,
                     0);
    assert_int_equal(run_vramkeep("convert", TRACE, "-o", scratch_path("b.json"))->exit_status, 0);
    static const char *const names[] = {"run.trace", "run.pickle", "a.trace", "b.json"};
    for (size_t i = 0; i < VRK_COUNT(names); i++) {
        assert_replays_exactly(scratch_path(names[i]));
        assert_adds_up(scratch_path(names[i]));
    }
    vrk_recording placed = load(TRACE, 0);
    vrk_replay_plan plan = {.settings = vrk_recording_settings(&placed, NULL)};
    plan.settings.sim_capacity = 600 * MIB;
    assert_ok(vrk_place(&placed, &plan, true));
    assert_recording_adds_up(placed);

    /* On a device too small for it, and again after it. */
    const command_result *run =
        run_vramkeep("replay", TRACE, "--capacity", "200MiB", "--passes", "2", "--json");
    assert_int_equal(run->exit_status, 1);
    assert_true(json_count(run->json, "peak_reserved_bytes") <= (int64_t)(200 * MIB));
}

TEST(resizes_reserves_and_limits_replay_exactly)
{
    assert_recordings_hold_everything(false, 1);
}

TEST(so_do_pauses)
{
    assert_recordings_hold_everything(true, 2);
}

TEST(blocks_at_a_second_address_lie_in_segments)
{
    configure("driver:sim,expandable_segments:True,max_reserved_ratio:1.01,record_events:100000,"
              "record_file:%s",
              TRACE);
    void *live[30] = {0};
    uint64_t seed = 3;
    for (int i = 0; i < 300; i++) {
        void **block = &live[random_below(&seed, VRK_COUNT(live))];
        assert_ok(*block && i % 5 == 0 ? vrk_record_stream(*block, (vrk_stream)0x100) : VRK_OK);
        assert_ok(vrk_free(*block));
        *block = allocate(MIB + random_below(&seed, 200 * MIB), NULL);
    }
    assert_ok(vrk_flush_recording());
    assert_contains(text_of(TRACE), "with 0 0 0x1000\nr ");
    assert_ok(vrk_save_snapshot(SNAPSHOT));
    assert_adds_up(TRACE);
    assert_adds_up(SNAPSHOT);
    assert_replays_exactly(TRACE);
    assert_replays_exactly(SNAPSHOT);

    vrk_recording placed = load(TRACE, 0);
    vrk_replay_plan plan = {.settings = vrk_recording_settings(&placed, NULL)};
    assert_ok(vrk_place(&placed, &plan, true));
    assert_recording_adds_up(placed);

    configure("record_events:100");
    assert_ok(vrk_save_snapshot(SNAPSHOT));
    assert_adds_up(SNAPSHOT);
}

static void *use_a_pool_that_others_pause(void *number)
{
    uint64_t seed = (uintptr_t)number;
    void *live[5] = {0};
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, "shared"));
    assert_ok(vrk_pool_use(pool));
    for (int i = 0; i < 2000; i++) {
        void **block = &live[random_below(&seed, VRK_COUNT(live))];
        size_t choice = random_below(&seed, 10);
        if (choice < 3) {
            assert_ok(choice ? vrk_pool_resume(pool) : vrk_pool_pause(pool, VRK_PAUSE_DISCARD));
        } else if (choice < 6 && *block) {
            assert_fine_or(vrk_resize(*block, random_size(&seed, 22)), VRK_ERROR_NOT_SUPPORTED);
        } else {
            assert_ok(vrk_free(*block));
            assert_fine_or(vrk_malloc(block, random_size(&seed, 22), NULL), VRK_OK);
        }
    }
    assert_ok(vrk_pool_resume(pool));
    for (size_t i = 0; i < VRK_COUNT(live); i++) {
        assert_ok(vrk_free(live[i]));
    }
    return NULL;
}

TEST(threads_that_pause_each_other_leave_a_sound_trace)
{
    configure("driver:sim,expandable_segments:True,record_file:%s", TRACE);
    pthread_t threads[3];
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, use_a_pool_that_others_pause, (void *)i),
                         0);
    }
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    assert_ok(vrk_flush_recording());
    assert_adds_up(TRACE);
    assert_int_not_equal(run_vramkeep("replay", TRACE)->exit_status, 2);
}

static vrk_pool load_model(const char *name, void **weights)
{
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, name));
    assert_ok(vrk_pool_set_limit(pool, 70 * MIB));
    assert_ok(vrk_pool_use(pool));
    *weights = allocate(60 * MIB, NULL);
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    return pool;
}

TEST(a_recording_can_start_and_end_during_a_pause)
{
    void *weights[2];
    configure("driver:sim,expandable_segments:True,sim_capacity_mb:100");
    vrk_pool chat = load_model("chat", &weights[0]);
    allocate(1, NULL);
    assert_ok(vrk_pool_pause(chat, 0));
    assert_ok(vrk_save_snapshot(SNAPSHOT));
    assert_adds_up(SNAPSHOT);
    configure("record_events:100,record_file:%s", TRACE);
    vrk_pool code = load_model("code", &weights[1]);
    assert_ok(vrk_pool_pause(code, 0));
    assert_ok(vrk_pool_resume(chat));
    assert_ok(vrk_free(weights[1]));
    assert_ok(vrk_flush_recording());
    assert_ok(vrk_save_snapshot(SNAPSHOT));
    assert_adds_up(TRACE);
    assert_adds_up(SNAPSHOT);
    assert_contains(text_of(TRACE), " chat\nname-pool 1 ");
    assert_int_equal(run_vramkeep("replay", TRACE)->exit_status, 0);
    assert_int_equal(run_vramkeep("replay", SNAPSHOT)->exit_status, 0);
}

TEST(tune_keeps_the_setting_that_a_pause_needs)
{
    void *weights;
    configure("driver:sim,expandable_segments:True,record_file:%s", TRACE);
    assert_ok(vrk_pool_pause(load_model("chat", &weights), 0));
    assert_ok(vrk_flush_recording());
    const command_result *run =
        run_vramkeep("replay", TRACE, "--conf", "expandable_segments:False");
    assert_int_equal(run->exit_status, 1);
    assert_contains(run->out, "cannot be paused");
    const json_t *ranking = json_object_get(run_vramkeep("tune", TRACE, "--json")->json, "ranking");
    assert_contains(json_string_value(json_object_get(json_array_get(ranking, 0), "conf")),
                    "expandable_segments:True");
}

TEST(a_resume_that_runs_short_is_a_failure_like_any_other)
{
    void *weights;
    configure("driver:sim,expandable_segments:True,sim_capacity_mb:100,oom_snapshot_file:%s",
              SNAPSHOT);
    vrk_pool chat = load_model("chat", &weights);
    assert_ok(vrk_pool_pause(chat, 0));
    configure("record_file:%s", TRACE);
    load_model("code", &weights);
    assert_status(vrk_pool_resume(chat), VRK_ERROR_OUT_OF_MEMORY);
    assert_contains(vrk_last_error(), "stays paused");
    for (int knows_pause = 0; knows_pause < 2; knows_pause++) {
        const char *path = knows_pause ? SNAPSHOT : TRACE;
        assert_replays_exactly(path);
        assert_int_equal(run_vramkeep("replay", path, "--capacity", "119MiB")->exit_status, 1);
        assert_int_equal(run_vramkeep("replay", path, "--capacity", "120MiB")->exit_status, 0);
    }
}

TEST(a_block_from_before_the_history_grows_in_place)
{
    configure("driver:sim,sim_capacity_mb:100,record_events:20");
    void *cache = allocate_growable(2 * MIB);
    size_t size = 2 * MIB;
    while (vrk_resize(cache, size += 2 * MIB) == VRK_OK) {
    }
    for (int events = 20; events > 14; events--) {
        configure("record_events:%d", events);
        assert_ok(vrk_save_snapshot(SNAPSHOT));
        assert_adds_up(SNAPSHOT);
        const command_result *run = run_vramkeep("replay", SNAPSHOT, "--json");
        assert_lacks(run->out, "\"poor\"");
        assert_int_equal(json_count(run->json, "peak_reserved_bytes"), 100 * MIB);
    }
}

TEST(a_scope_sees_resizes_and_resumes)
{
    void *weights;
    vrk_scope scope;
    vrk_scope_stats seen = {.struct_size = sizeof seen};
    configure("driver:sim,expandable_segments:True");
    vrk_pool pool = load_model("chat", &weights);
    assert_ok(vrk_pool_pause(pool, 0));
    void *cache = allocate_growable(2 * MIB);

    assert_ok(vrk_scope_begin(&scope, 0));
    assert_ok(vrk_resize(cache, 10 * MIB));
    assert_ok(vrk_resize(cache, 2 * MIB));
    assert_ok(vrk_scope_read(scope, &seen));
    assert_int_equal(seen.peak_allocated_bytes, 10 * MIB);
    assert_ok(vrk_pool_resume(pool));
    assert_ok(vrk_pool_pause(pool, 0));
    assert_ok(vrk_scope_end(scope, &seen));
    assert_int_equal(seen.peak_allocated_bytes, 62 * MIB);
    assert_int_equal(seen.peak_reserved_bytes, vrk_max_memory_reserved(0));
    assert_int_equal(seen.allocated_bytes, 2 * MIB);
}

int run_serving_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resizes_reserves_and_limits_replay_exactly),
        cmocka_unit_test(so_do_pauses),
        cmocka_unit_test(blocks_at_a_second_address_lie_in_segments),
        cmocka_unit_test(threads_that_pause_each_other_leave_a_sound_trace),
        cmocka_unit_test(a_recording_can_start_and_end_during_a_pause),
        cmocka_unit_test(tune_keeps_the_setting_that_a_pause_needs),
        cmocka_unit_test(a_resume_that_runs_short_is_a_failure_like_any_other),
        cmocka_unit_test(a_block_from_before_the_history_grows_in_place),
        cmocka_unit_test(a_scope_sees_resizes_and_resumes),
    };
    return run_isolated(tests);
}
