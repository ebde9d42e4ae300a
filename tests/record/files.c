/* Streaming to record_file. */
#include "api/process.h"
#include "cache/types.h"
#include "suite.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRACE scratch_path("my run, 1.trace")

TEST(replay_of_the_file_matches_the_run)
{
    configure("driver:sim,max_split_size_mb:64,record_file:%s", TRACE);
    void *live[50] = {0};
    uint64_t seed = 7;
    for (int i = 0; i < 5000; i++) {
        size_t slot = random_below(&seed, VRK_COUNT(live));
        assert_ok(vrk_free(live[slot]));
        live[slot] = allocate(random_size(&seed, 27), NULL);
    }
    assert_ok(vrk_flush_recording());
    const json_t *replay =
        run_vramkeep("replay", TRACE, "--conf", "max_split_size_mb:64", "--json")->json;
    assert_int_equal(json_count(replay, "events"), 2 * stats_of(0).allocation.all.allocated - 50);
    assert_int_equal(json_count(replay, "peak_allocated_bytes"), vrk_max_memory_allocated(0));
    assert_int_equal(json_count(replay, "peak_reserved_bytes"), vrk_max_memory_reserved(0));
}

TEST(file_has_every_kind_of_line)
{
    configure("driver:sim,sim_devices:2,sim_capacity_mb:64,record_file:%s", TRACE);
    assert_ok(vrk_sim_set_device(1));
    void *block = allocate_tagged(1000, "#1\nf 0");
    assert_ok(vrk_add_marker("epoch #3"));
    assert_ok(vrk_free(block));
    assert_ok(vrk_empty_cache());
    configure("expandable_segments:True");
    run_out(GIB, (vrk_stream)0x40);

    const char *text = text_of(TRACE);
    static const char *const in_order[] = {"# vramkeep-trace 2 streamed\ng driver:sim",
                                           "\nd 1\nc 67108864 simulated\n",
                                           " #1\\x0af 0\n",
                                           "\na 0x",
                                           "\nm epoch #3\n",
                                           "\nf 0x",
                                           "\ne\n",
                                           "\ng expandable_segments:True,",
                                           "\no 1073741824 0x40 67108864\n"};
    for (size_t i = 0; i < VRK_COUNT(in_order); i++) {
        assert_contains(text, in_order[i]);
        text = strstr(text, in_order[i]);
    }
    assert_int_equal(count_steps(TRACE, 1), 2);
}

static void assert_replays_exactly(const char *path)
{
    const command_result *run = run_vramkeep("replay", path, "--json");
    assert_contains(run->out, "\"match\": \"exact\"");
}

/* The model is the library itself: a replay must make its driver calls, and meet its failures. */
static void use_everything_at_random(uint64_t seed)
{
    void *live[30] = {0};
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, NULL));
    for (int i = 0; i < 1500; i++) {
        vrk_stream stream = (vrk_stream)(0x100 * random_below(&seed, 3));
        size_t choice = random_below(&seed, 100);
        if (choice < 2) {
            assert_ok(vrk_trim(0, choice * 200 * MIB));
        } else if (choice < 4 && stream) {
            assert_ok(vrk_release_stream(stream));
        } else if (choice == 4) {
            assert_ok(vrk_pool_release(pool));
            assert_ok(vrk_pool_open(&pool, NULL));
        } else if (choice == 6) {
            assert_ok(vrk_register_stream(stream));
        }
        vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
        options.pool = choice % 4 == 0 ? pool : VRK_POOL_DEFAULT;
        options.alignment = choice % 5 == 0 ? MIB : 0;
        options.flags = choice % 5 == 1 ? VRK_ALLOC_SHAREABLE : 0;
        void **block = &live[random_below(&seed, VRK_COUNT(live))];
        assert_ok((block == live ? vrk_free_sync : vrk_free)(*block));
        size_t size = random_size(&seed, 28);
        vrk_status status = block == live ? vrk_malloc_sync(block, size)
                                          : vrk_malloc_ex(block, size, stream, &options);
        assert_true(status == VRK_OK || status == VRK_ERROR_OUT_OF_MEMORY);
    }
}

static void assert_recordings_hold_everything(const char *settings, uint64_t seed)
{
    configure(
        "driver:sim,sim_capacity_mb:1024,sim_outside_mb:400,record_events:100000,%s,record_file:%s",
        settings, TRACE);
    use_everything_at_random(seed);
    assert_true(stats_of(0).num_ooms > 0);
    assert_ok(vrk_flush_recording());
    assert_ok(vrk_save_snapshot(scratch_path("all.pickle")));
    assert_replays_exactly(TRACE);
    assert_replays_exactly(scratch_path("all.pickle"));
}

TEST(pools_alignment_trims_and_released_streams_replay_exactly)
{
    assert_recordings_hold_everything("max_split_size_mb:128", 1);
}

TEST(so_they_do_with_expandable_segments)
{
    assert_recordings_hold_everything("expandable_segments:True", 2);
}

TEST(a_warm_cache_records_each_requests_own_tag_and_options)
{
    configure("driver:sim,record_file:%s", TRACE);
    vrk_alloc_options aligned = VRK_ALLOC_OPTIONS_INIT;
    aligned.alignment = 4096;
    for (int round = 0; round < 3; round++) {
        void *blocks[4] = {allocate_tagged(1000, "weights"), NULL, allocate(3000, NULL)};
        assert_ok(vrk_malloc_ex(&blocks[1], 2000, NULL, &aligned));
        assert_ok(vrk_malloc_sync(&blocks[3], 4000));
        for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
            assert_ok(vrk_free_sync(blocks[i]));
        }
    }
    assert_ok(vrk_flush_recording());
    /* The site is the fourth number, and options hold until the next line of them. */
    const char *text = text_of(TRACE);
    static const char *const in_order[] = {" 0x03e8 0 1\n", " 0x0bb8 0\nwith 0 0x1000 0\n",
                                           " 0x07d0 0\n", "with 0 0 0x4000\n", " 0x0fa0 "};
    for (size_t i = 0; i < 3 * VRK_COUNT(in_order); i++) {
        assert_contains(text, in_order[i % VRK_COUNT(in_order)]);
        text = strstr(text, in_order[i % VRK_COUNT(in_order)]);
    }
    assert_replays_exactly(TRACE);
}

TEST(a_stream_registered_before_the_first_allocation_is_recorded)
{
    configure("driver:sim,record_file:%s", TRACE);
    assert_ok(vrk_register_stream((vrk_stream)0x100));
    allocate(512, (vrk_stream)0x100);
    assert_ok(vrk_flush_recording());
    assert_contains(text_of(TRACE), "\nregister-stream 0x0100\n");
}

TEST(a_run_that_never_fails_still_records_its_real_room)
{
    configure("driver:sim,sim_capacity_mb:1024,sim_outside_mb:400,record_events:4,record_file:%s",
              TRACE);
    churn(10);
    assert_ok(vrk_flush_recording());
    assert_ok(vrk_save_snapshot(scratch_path("ring.pickle")));
    assert_int_equal(json_count(run_vramkeep("tune", TRACE, "--json")->json, "capacity_bytes"),
                     624 * MIB);
    assert_int_equal(json_count(run_vramkeep("tune", scratch_path("ring.pickle"), "--json")->json,
                                "capacity_bytes"),
                     624 * MIB);
}

TEST(a_trace_that_starts_mid_run_has_the_cache_as_it_was)
{
    configure("driver:sim");
    void *first = allocate(3 * MIB, NULL);
    allocate(3 * MIB, NULL);
    assert_ok(vrk_free(first));
    assert_ok(vrk_free(allocate(100 * MIB, NULL)));
    configure("record_file:%s", TRACE);
    allocate(16 * MIB, NULL);
    assert_ok(vrk_flush_recording());
    assert_replays_exactly(TRACE);
    assert_int_equal(
        json_count(run_vramkeep("replay", TRACE, "--json")->json, "peak_reserved_bytes"),
        120 * MIB);
}

TEST(recording_starts_and_stops_mid_run)
{
    configure("driver:sim");
    void *early = allocate(3 * MIB, NULL);
    churn(10);
    configure("record_file:%s", TRACE);
    churn(1);
    assert_ok(vrk_free(early));
    configure("record_file:%s", scratch_path("second"));
    churn(5);
    configure("record_file:none");
    churn(10);

    vrk_recording first = load(TRACE, 0);
    assert_int_equal(first.step_count, 4);
    assert_int_equal(first.steps[0].size, 3 * MIB);
    assert_int_equal(first.steps[3].slot, first.steps[0].slot);
    vrk_recording_destroy(&first);
    assert_int_equal(count_steps(scratch_path("second"), 0), 10);
}

static void *churn_on_own_device(void *device)
{
    assert_ok(vrk_sim_set_device((int)(intptr_t)device));
    churn(5000);
    assert_ok(vrk_add_marker("done"));
    return NULL;
}

TEST(threads_lose_nothing)
{
    configure("driver:sim,sim_devices:2,record_events:500,record_file:%s", TRACE);
    pthread_t threads[4];
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, churn_on_own_device, (void *)(i % 2)),
                         0);
    }
    for (int i = 0; i < 10; i++) {
        configure("record_events:%d", 100 * i);
        assert_ok(vrk_save_snapshot(scratch_path("snapshot")));
    }
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    assert_int_equal(count_steps(TRACE, 0), 20000);
    assert_int_equal(count_steps(TRACE, 1), 20000);
}

static void *read_late(void *lines)
{
    FILE *pipe = *(FILE **)lines;
    size_t count = 0;
    usleep(100000);
    for (int c; (c = getc_unlocked(pipe)) != EOF;) {
        count += c == '\n' && ((c = getc_unlocked(pipe)) == 'a' || c == 'f');
    }
    return (void *)count;
}

TEST(slow_reader_loses_nothing)
{
    assert_int_equal(mkfifo(TRACE, 0600), 0);
    int end = open(TRACE, O_RDONLY | O_NONBLOCK);
    configure("driver:sim,record_file:%s", TRACE);
    churn(1);
    assert_int_equal(fcntl(end, F_SETFL, 0), 0);
    FILE *pipe = fdopen(end, "r");
    pthread_t reader;
    void *count;
    assert_int_equal(pthread_create(&reader, NULL, read_late, &pipe), 0);
    churn(49999);
    configure("record_file:none");
    pthread_join(reader, &count);
    assert_int_equal((size_t)count, 100000);
    fclose(pipe);
}

/* After its first pair it neither flushes nor marks: the writer's own thread must do it. */
static void churn_until_killed(void)
{
    configure("driver:sim,record_file:%s", TRACE);
    churn(1);
    assert_ok(vrk_flush_recording()); /* a file with no event would be refused */
    churn(999);
    while (count_steps(TRACE, 0) < 2000) {
        usleep(5000);
    }
    churn(20000);
    raise(SIGKILL);
}

TEST(file_is_readable_after_kill_9)
{
    assert_int_equal(WTERMSIG(run_to_exit(churn_until_killed)), SIGKILL);
    assert_in_range(count_steps(TRACE, 0), 2000, 42000);
    assert_int_equal(run_vramkeep("replay", TRACE)->exit_status, 0);
}

static void *freed_at_exit;

static void free_at_exit(void)
{
    vrk_free(freed_at_exit);
}

static void fork_and_return(void)
{
    atexit(free_at_exit);
    configure("driver:sim,leak_report:True,record_file:%s", TRACE);
    freed_at_exit = allocate(100, NULL);
    churn(10);
    pid_t child = fork();
    if (child == 0) {
        _exit(vrk_add_marker("child") != VRK_ERROR_FORKED);
    }
    int status;
    assert_true(waitpid(child, &status, 0) == child && status == 0);
}

TEST(exit_completes_the_file)
{
    assert_int_equal(run_to_exit(fork_and_return), 0);
    assert_int_equal(count_steps(TRACE, 0), 22);
    assert_string_equal(text_of(scratch_path("stderr")), "");
}

/* As when a signal handler calls exit in the middle of a cached call. */
static void exit_with_the_lock_held(void)
{
    configure("driver:sim,leak_report:True,exit_summary:True,record_file:%s", TRACE);
    churn(1);
    alarm(20);
    vrk_lock_acquire(&vrk_process_allocator()->caches->lock);
}

TEST(exit_from_a_signal_handler_does_not_hang)
{
    assert_int_equal(run_to_exit(exit_with_the_lock_held), 0);
}

static void exit_at_warning(const char *message, void *unused)
{
    (void)message, (void)unused;
    alarm(20);
    exit(3);
}

static void exit_within_a_change_of_settings(void)
{
    configure("driver:sim");
    churn(1);
    vrk_set_warning_callback(exit_at_warning, NULL);
    configure("page_size_mb:4");
}

static void exit_within_a_check(void)
{
    configure("driver:sim,debug:True,record_file:%s", TRACE);
    vrk_set_warning_callback(exit_at_warning, NULL);
    char *pointer = allocate(100, NULL);
    pointer[100] = 0;
    vrk_free(pointer);
}

TEST(a_warning_callback_may_exit)
{
    assert_int_equal(run_to_exit(exit_within_a_change_of_settings), W_EXITCODE(3, 0));
    assert_int_equal(run_to_exit(exit_within_a_check), W_EXITCODE(3, 0));
    assert_contains(text_of(TRACE), "\np 0x");
}

static void assert_costs_one_warning(const char *path, const char *reason)
{
    static warning_log log;
    gather_warnings(&log);
    configure("driver:sim,record_file:%s", path);
    churn(5000);
    assert_status(vrk_flush_recording(), VRK_ERROR_IO);
    assert_contains(vrk_last_error(), reason);
    churn(5000);
    assert_ok(vrk_add_marker("still going"));
    assert_int_equal(log.count, 1);
    assert_contains(log.text, reason);
    assert_contains(log.text, path);
}

TEST(full_disk_costs_a_warning)
{
    assert_costs_one_warning("/dev/full", "No space left");
}

TEST(missing_folder_costs_a_warning)
{
    assert_costs_one_warning(scratch_path("no/such/folder"), "No such file");
    configure("record_file:%s", TRACE);
    churn(3);
    assert_ok(vrk_flush_recording());
    assert_int_equal(count_steps(TRACE, 0), 6);
}

TEST(the_same_name_is_tried_again_when_it_is_given_again)
{
    const char *path = scratch_path("later/run.trace");
    assert_costs_one_warning(path, "No such file");
    assert_int_equal(mkdir(scratch_path("later"), 0700), 0);
    configure("record_events:10");
    assert_int_equal(access(path, F_OK), -1);
    for (int i = 0; i < 2; i++) { /* the second time it is recording, and goes on */
        configure("record_file:%s", path);
        churn(3);
    }
    assert_ok(vrk_flush_recording());
    assert_int_equal(count_steps(path, 0), 12);
}

static void outgrow_the_limit(void)
{
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){50001, 50001}), 0);
    configure("record_events:10000,publish_stats:False");
    assert_costs_one_warning(TRACE, "File too large");
    assert_status(vrk_save_snapshot(scratch_path("snapshot")), VRK_ERROR_IO);
}

TEST(size_limit_leaves_a_readable_file)
{
    scratch_file("snapshot", "earlier", 7);
    assert_int_equal(run_to_exit(outgrow_the_limit), 0);
    assert_in_range(count_steps(TRACE, 0), 1000, 5000);
    assert_string_equal(text_of(scratch_path("snapshot")), "earlier");
}

TEST(closed_pipe_costs_a_warning)
{
    assert_int_equal(mkfifo(TRACE, 0600), 0);
    int end = open(TRACE, O_RDONLY | O_NONBLOCK);
    configure("driver:sim,record_file:%s", TRACE);
    churn(1);
    assert_ok(vrk_flush_recording()); /* or our thread might fail before warnings are gathered */
    close(end);
    assert_costs_one_warning(TRACE, "Broken pipe");
}

TEST(another_process_keeps_its_file)
{
    static warning_log log;
    gather_warnings(&log);
    int held = open(scratch_file("shared", "theirs", 6), O_RDONLY);
    assert_int_equal(flock(held, LOCK_EX), 0);
    configure("driver:sim,record_file:%s", scratch_path("shared"));
    churn(2);
    assert_ok(vrk_flush_recording());
    char own[32];
    snprintf(own, sizeof own, "shared.%d", (int)getpid());
    assert_string_equal(text_of(scratch_path("shared")), "theirs");
    assert_int_equal(count_steps(scratch_path(own), 0), 4);
    assert_contains(log.text, own);
}

int run_file_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replay_of_the_file_matches_the_run),
        cmocka_unit_test(file_has_every_kind_of_line),
        cmocka_unit_test(pools_alignment_trims_and_released_streams_replay_exactly),
        cmocka_unit_test(so_they_do_with_expandable_segments),
        cmocka_unit_test(a_warm_cache_records_each_requests_own_tag_and_options),
        cmocka_unit_test(a_stream_registered_before_the_first_allocation_is_recorded),
        cmocka_unit_test(a_run_that_never_fails_still_records_its_real_room),
        cmocka_unit_test(a_trace_that_starts_mid_run_has_the_cache_as_it_was),
        cmocka_unit_test(recording_starts_and_stops_mid_run),
        cmocka_unit_test(threads_lose_nothing),
        cmocka_unit_test(slow_reader_loses_nothing),
        cmocka_unit_test(file_is_readable_after_kill_9),
        cmocka_unit_test(exit_completes_the_file),
        cmocka_unit_test(exit_from_a_signal_handler_does_not_hang),
        cmocka_unit_test(a_warning_callback_may_exit),
        cmocka_unit_test(full_disk_costs_a_warning),
        cmocka_unit_test(missing_folder_costs_a_warning),
        cmocka_unit_test(the_same_name_is_tried_again_when_it_is_given_again),
        cmocka_unit_test(size_limit_leaves_a_readable_file),
        cmocka_unit_test(closed_pipe_costs_a_warning),
        cmocka_unit_test(another_process_keeps_its_file),
    };
    return run_isolated(tests);
}
