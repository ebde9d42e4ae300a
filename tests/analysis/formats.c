/* Reading and writing each format. */
#include "suite.h"
#include "tools/formats/output.h"
#include "tools/recording/layout.h"
#include "tools/replay/replay.h"

#include <glob.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static vrk_recording load(const char *path)
{
    vrk_recording recording;
    if (vrk_recording_load(path, &recording) != VRK_OK) {
        fail_msg("%s", vrk_error_draft());
    }
    return recording;
}

TEST(decomfl_replays_to_what_the_gpu_had)
{
    const json_t *json =
        expect(0, "replay", shared_path("snapshots/gpu_decomfl.pickle"), "--json")->json;
    assert_int_equal(json_count(json, "final_segments"), 61);
    assert_int_equal(json_count(json, "peak_reserved_bytes"), 1897922560);
    assert_int_equal(json_count(json, "earlier_blocks"), 0);
}

/* Replays the earlier state alone, and compares every block's place with the snapshot's. */
static void assert_earlier_blocks_in_place(const char *name, size_t blocks, size_t segments)
{
    vrk_recording recording = load(shared_path(name));
    vrk_settings settings = vrk_recording_settings(&recording, NULL);
    vrk_layout layouts[2];
    for (size_t i = 0; i < 2; i++) {
        vrk_cursor start = {recording.earlier_steps, recording.earlier_notes, NULL};
        assert_ok(vrk_layout_at(&recording, start, &layouts[i]));
        assert_int_equal(layouts[i].blocks.count, blocks);
        assert_int_equal(layouts[i].segments.count, segments);
        assert_ok(vrk_place(&recording, &(vrk_replay_plan){.settings = settings}, true));
    }
    for (size_t i = 0; i < segments; i++) {
        const vrk_laid_segment *real = &layouts[0].segments.items[i];
        const vrk_laid_segment *replayed = &layouts[1].segments.items[i];
        assert_int_equal(real->size, replayed->size);
        assert_int_equal(real->block_count, replayed->block_count);
        for (size_t j = real->first_block; j < real->first_block + real->block_count; j++) {
            assert_int_equal(layouts[0].blocks.items[j].address - real->address,
                             layouts[1].blocks.items[j].address - replayed->address);
        }
    }
    vrk_layout_destroy(&layouts[0]);
    vrk_layout_destroy(&layouts[1]);
    vrk_recording_destroy(&recording);
}

TEST(snapshots_from_mid_run_start_with_their_blocks_in_place)
{
    assert_earlier_blocks_in_place("snapshots/gpu_cs336_medium_infer_ctx512.pickle", 223, 101);
    assert_earlier_blocks_in_place("snapshots/gpu_selectn_multistream.pickle", 195, 131);
}

/* That GPU flushed its cache again and again. The snapshot does not give its size, so the peak of
 * reserved memory stands in. The figures are the snapshot's own. */
TEST(a_run_under_pressure_replays_to_what_the_gpu_did)
{
    const char *path = shared_path("snapshots/gpu_selectn_multistream.pickle");
    expect(0, "report", path, "-o", scratch_path("page.html"), "--no-tune");
    const json_t *json = data_of_page(scratch_path("page.html"));
    assert_contains(json_text(json, "headline"), "running short");
    char peak[32];
    snprintf(peak, sizeof peak, "%lld", json_count(json, "peak_reserved"));
    json = expect(0, "replay", path, "--capacity", peak, "--json")->json;
    assert_int_equal(json_count(json, "final_segments"), 136);
    assert_int_equal(json_count(json, "final_reserved_bytes"), 18566086656);
    assert_int_equal(json_count(json, "driver_frees"), 579);
}

/* A 40 MiB segment held blocks at 0, 10 and 30 MiB. The history frees the second. */
static const char mid_run[] =
    "{\"segments\": [{\"device\": 0, \"address\": 1073741824, \"total_size\": 41943040, "
    "\"blocks\": [{\"size\": 4194304, \"state\": \"active_allocated\"}, "
    "{\"size\": 27262976, \"state\": \"inactive\"}, "
    "{\"size\": 4194304, \"requested_size\": 4194000, \"state\": \"active_pending_free\"}, "
    "{\"size\": 6291456, \"state\": \"inactive\"}]}], \"device_traces\": [["
    "{\"action\": \"free_completed\", \"addr\": 1084227584, \"size\": 2097152}, "
    "{\"action\": \"oom\", \"size\": 29360128, \"device_free\": 1048576}]]}";

TEST(earlier_holes_cause_the_recorded_failure_again)
{
    const char *path = scratch_text("mid.json", mid_run);
    const command_result *run = expect(1, "replay", path, "--json");
    assert_int_equal(json_count(run->json, "earlier_blocks"), 3);
    assert_int_equal(json_count(run->json, "capacity_bytes"), 41 * MIB);
    assert_int_equal(json_count(run->json, "peak_allocated_bytes"), 10 * MIB);
    assert_contains(json_text(run->json, "first_oom_message"), "largest free block is 26.00 MiB");
    assert_contains(run->err, "begins mid-run");
    expect(0, "replay", path, "--conf", "expandable_segments:True,page_size_mb:2");
    expect(0, "replay", path, "--skip-failures");
}

TEST(a_bare_list_of_segments_has_no_history)
{
    const char *path = scratch_text(
        "bare", "[{\"device\": 2, \"address\": 4096, \"total_size\": 2097152, \"blocks\": "
                "[{\"size\": 1024, \"state\": \"active_allocated\", \"history\": "
                "[{\"real_size\": 1000}]}]}]");
    const command_result *run = expect(0, "replay", path, "--json");
    assert_int_equal(json_count(run->json, "peak_requested_bytes"), 1000);
    assert_int_equal(json_count(run->json, "device"), 2);
    assert_contains(run->err, "no history");
}

TEST(files_that_other_tools_have_touched_still_read)
{
    const char *path =
        scratch_text("odd", "{\"segments\": [], \"device_traces\": [[{\"action\": \"teleport\"}, "
                            "{\"action\": \"alloc\", \"addr\": 4096.0, \"size\": 1e3}]]}");
    const command_result *run = expect(0, "replay", path, "--json");
    assert_int_equal(json_count(run->json, "peak_requested_bytes"), 1000);
    assert_contains(run->err, "unknown action are left out: 1");
    path = scratch_text("padded", "s 1 weights \t\r\na 1 512 0 1  \r\n");
    assert_contains(expect(0, "convert", path, "-o", "-")->out, "s 1 weights\n");
}

TEST(a_release_that_memory_did_not_force_is_an_emptied_cache)
{
    const char *pickle = scratch_path("out.pickle");
    const char *trace = scratch_text("in", "a 1 104857600\nf 1\ne\na 2 20971520\nf 2\ne\n"
                                           "a 3 20971520\n");
    expect(0, "convert", trace, "-o", pickle);
    const json_t *json = expect(0, "replay", pickle, "--json")->json;
    assert_int_equal(json_count(json, "final_reserved_bytes"), 20 * MIB);

    trace = scratch_text("in", "c 125829120\na 1 104857600\nf 1\na 2 115343360\n");
    expect(0, "convert", trace, "-o", pickle);
    json = expect(0, "replay", pickle, "--capacity", "1GiB", "--json")->json;
    assert_int_equal(json_count(json, "driver_frees"), 0);
}

TEST(the_device_that_failed_is_chosen_unless_another_is_named)
{
    const char *path =
        scratch_text("two", "m start\na 1 100\na 2 100\na 3 100\nd 3\na 1 7\no 9 0 0\n");
    assert_contains(expect(0, "convert", path, "-o", "-")->out, "m start");
    const command_result *run = expect(0, "replay", path, "--capacity", "1G", "--json");
    assert_int_equal(json_count(run->json, "device"), 3);
    assert_contains(run->err, "2 devices");
    run = expect(0, "replay", path, "--device", "cuda:0", "--json");
    assert_int_equal(json_count(run->json, "peak_requested_bytes"), 300);
    assert_contains(expect(2, "replay", path, "--device", "1")->err, "nothing for device 1");
    assert_contains(expect(2, "replay", path, "--device", "64")->err, "from 0 to 63");
}

TEST(a_streamed_file_loses_only_its_unfinished_line)
{
    static const char text[] = "# vramkeep-trace 1 streamed\na 1 512 0\np 1\nf 1\na 2 10\0\0\0";
    for (size_t padding = 0; padding <= 3; padding += 3) {
        const char *path = scratch_file("cut", text, strlen(text) + padding);
        assert_int_equal(json_count(expect(0, "replay", path, "--json")->json, "events"), 2);
    }
}

static void assert_same_events(const vrk_recording *a, const vrk_recording *b)
{
    assert_int_equal(a->step_count, b->step_count);
    for (size_t i = 0; i < a->step_count; i++) {
        const vrk_step *x = &a->steps[i];
        const vrk_step *y = &b->steps[i];
        assert_true(x->kind == y->kind && x->size == y->size && x->slot == y->slot);
        assert_int_equal(vrk_recording_handle(a, x->stream), vrk_recording_handle(b, y->stream));
        assert_int_equal(a->details[i].time_us, b->details[i].time_us);
        const vrk_origin *from = vrk_origin_at(&a->origins, x->origin);
        const vrk_origin *to = vrk_origin_at(&b->origins, y->origin);
        assert_string_equal(from->tag, to->tag);
        assert_int_equal(from->frames.count, to->frames.count);
    }
    assert_int_equal(vrk_recording_count_failures(a), vrk_recording_count_failures(b));
}

static void assert_survives_every_format(const char *path)
{
    static const char *const names[] = {"a.pickle", "b.JSON.gz", "c.trace.gz", "d.pkl.gz"};
    vrk_recording original = load(path);
    for (size_t i = 0; i < VRK_COUNT(names); i++) {
        expect(0, "convert", path, "-o", scratch_path(names[i]));
        path = scratch_path(names[i]);
        vrk_recording copy = load(path);
        assert_same_events(&original, &copy);
        assert_int_equal(copy.earlier_steps, original.earlier_steps);
        assert_int_equal(vrk_is_from_pytorch(&copy), vrk_is_from_pytorch(&original));
        assert_int_equal(copy.total_bytes, original.total_bytes);
        vrk_recording_destroy(&copy);
    }
    vrk_recording_destroy(&original);
}

TEST(conversions_keep_every_event)
{
    assert_survives_every_format(FIXTURE("streamed-1.trace"));
    assert_survives_every_format(scratch_text("mid.json", mid_run));
    for (uint64_t seed = 0; seed < 3; seed++) {
        assert_survives_every_format(random_trace(seed, 600, 27));
    }
}

/* The model is a sum over the notes, which the layout does by sorting instead. */
TEST(every_layout_agrees_with_the_running_totals)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        vrk_recording recording = load(random_trace(seed, 300, 27));
        vrk_settings settings = vrk_settings_default();
        settings.expandable = seed % 2;
        settings.sim_capacity = 400 * MIB;
        assert_ok(vrk_place(&recording, &(vrk_replay_plan){.settings = settings}, false));
        size_t reserved = 0;
        size_t requested = 0;
        for (vrk_cursor at = {0}; vrk_cursor_next(&at, &recording);) {
            if (at.note) {
                reserved = vrk_reserved_after(at.note, reserved);
                continue;
            }
            const vrk_step *step = &recording.steps[at.steps - 1];
            requested += step->kind == VRK_STEP_ALLOC ? step->size : -step->size;
            vrk_layout layout;
            assert_ok(vrk_layout_at(&recording, at, &layout));
            assert_int_equal(layout.reserved, reserved);
            assert_int_equal(layout.requested, requested);
            vrk_layout_destroy(&layout);
        }
        vrk_recording_destroy(&recording);
    }
}

TEST(files_of_version_1_always_open)
{
    static const char *const paths[] = {FIXTURE("streamed-1.trace"), FIXTURE("snapshot-1.pickle"),
                                        FIXTURE("converted-1.trace")};
    for (size_t i = 0; i < VRK_COUNT(paths); i++) {
        const json_t *json = expect(1, "replay", paths[i], "--json")->json;
        assert_int_equal(json_count(json, "capacity_bytes"), 4 * GIB);
        assert_int_equal(json_count(json, "peak_requested_bytes"), 2150 * MIB);
        assert_int_equal(json_count(json, "ooms"), 1);
    }
}

TEST(files_of_version_2_always_open)
{
    static const char *const paths[] = {FIXTURE("streamed-2.trace"), FIXTURE("snapshot-2.pickle")};
    for (size_t i = 0; i < VRK_COUNT(paths); i++) {
        const json_t *json = expect(1, "replay", paths[i], "--json")->json;
        assert_string_equal(json_text(json_object_get(json, "check"), "match"), "exact");
        assert_int_equal(json_count(json, "capacity_bytes"), 624 * MIB);
        const char *trace = expect(0, "convert", paths[i], "-o", "-")->out;
        static const char *const lines[] = {"\nwith 1 1048576 0\n",
                                            "\nrelease-pool 1\n",
                                            "\nrelease-stream 256\n",
                                            "\ntrim 314572800\n",
                                            "\noutside 419430400\n",
                                            "\ne\n",
                                            "\nm step\n"};
        for (size_t j = 0; j < VRK_COUNT(lines); j++) {
            assert_contains(trace, lines[j]);
        }
    }
}

TEST(a_replay_takes_the_settings_that_affect_placement_and_no_others)
{
    char settings[] = "max_split_size_mb:64,headroom_mb:9,compat:pytorch,debug:True,context_sync:0";
    vrk_settings taken = vrk_recording_settings(&(vrk_recording){.settings = settings}, NULL);
    assert_int_equal(taken.max_split_size, 64 * MIB);
    assert_int_equal(taken.headroom, 9 * MIB);
    assert_int_equal(taken.compat, VRK_COMPAT_PYTORCH);
    assert_true(!taken.debug && taken.context_sync);
}

TEST(a_failed_conversion_costs_no_file)
{
    const char *path = scratch_text("in.trace", "a 1 512\n");
    assert_contains(expect(2, "convert", path, "-o", path)->err, "is the input");
    assert_contains(expect(2, "convert", path, "-o", scratch_path("x.png"))->err, "must end in");
    assert_contains(expect(2, "convert", path)->err, "needs -o");
    assert_contains(expect(2, "convert", path, "-o", scratch_path("no/x.trace"))->err,
                    "cannot write");
    assert_int_equal(symlink("/dev/full", scratch_path("full.pickle")), 0);
    assert_contains(expect(2, "convert", path, "-o", scratch_path("full.pickle"))->err, "No space");
    expect(2, "convert", scratch_text("bad", "what"), "-o", path);
    expect(0, "replay", path);
}

static vrk_status write_until_interrupted(const void *number, FILE *out)
{
    fputs("half", out);
    fflush(out);
    raise(*(const int *)number);
    return VRK_OK;
}

TEST(an_interrupted_output_leaves_no_file)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < VRK_COUNT(endings); i++) {
        const char *path = scratch_path("out.trace");
        pid_t child = fork();
        if (child == 0) {
            signal(endings[i], SIG_DFL);
            _exit((int)vrk_output_write(path, write_until_interrupted, &endings[i]));
        }
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == endings[i]);
        glob_t found;
        assert_int_equal(glob(scratch_path("*"), 0, NULL, &found), GLOB_NOMATCH);
    }
}

int run_format_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decomfl_replays_to_what_the_gpu_had),
        cmocka_unit_test(snapshots_from_mid_run_start_with_their_blocks_in_place),
        cmocka_unit_test(a_run_under_pressure_replays_to_what_the_gpu_did),
        cmocka_unit_test(earlier_holes_cause_the_recorded_failure_again),
        cmocka_unit_test(a_bare_list_of_segments_has_no_history),
        cmocka_unit_test(files_that_other_tools_have_touched_still_read),
        cmocka_unit_test(a_release_that_memory_did_not_force_is_an_emptied_cache),
        cmocka_unit_test(the_device_that_failed_is_chosen_unless_another_is_named),
        cmocka_unit_test(a_streamed_file_loses_only_its_unfinished_line),
        cmocka_unit_test(conversions_keep_every_event),
        cmocka_unit_test(every_layout_agrees_with_the_running_totals),
        cmocka_unit_test(files_of_version_1_always_open),
        cmocka_unit_test(files_of_version_2_always_open),
        cmocka_unit_test(a_replay_takes_the_settings_that_affect_placement_and_no_others),
        cmocka_unit_test(a_failed_conversion_costs_no_file),
        cmocka_unit_test(an_interrupted_output_leaves_no_file),
    };
    return run_isolated(tests);
}
