/* The life of a process: closed descriptors, threads that end or are cancelled, and plug-ins. */
#include "suite.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TRACE scratch_path("run.trace")
#define OWN_FILE scratch_path("own")
#define SNAPSHOT scratch_path("snapshot.pickle")

enum {
    MOST_DESCRIPTORS = 1024,
    SEVERAL_NAPS_US = 100000 /* of the thread that writes the trace */
};

static void assert_ends_well(void (*program)(void))
{
    int status = run_to_exit(program);
    if (status != 0) {
        fail_msg("wait status %#x: %s", (unsigned)status, text_of(scratch_path("stderr")));
    }
}

static pthread_t start_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, function, argument), 0);
    return thread;
}

static void close_all(void)
{
    for (int file = 0; file < MOST_DESCRIPTORS; file++) {
        close(file);
    }
}

/* It takes any use of a number that another thread closes for a race, which is what is tested. */
static void skip_under_thread_sanitizer(void)
{
    if (UNDER_THREAD_SANITIZER) {
        skip();
    }
}

static int daemon_files;

static void become_a_daemon(void)
{
    assert_int_equal(chdir(scratch_path("")), 0);
    configure("driver:sim,record_file:run.trace");
    churn(10);
    assert_int_equal(chdir("/"), 0);
    close_all();
    churn(10); /* these are cached, so our thread meets them first */
    usleep(SEVERAL_NAPS_US);
    for (int file = 0; file < daemon_files; file++) {
        assert_int_equal(open(OWN_FILE, O_WRONLY | O_CREAT | O_APPEND, 0600), file);
    }
    churn(20000);
    configure("record_file:none");
    for (int file = 0; file < daemon_files; file++) {
        assert_int_equal(write(file, "x", 1), 1);
    }
}

TEST(a_daemon_keeps_its_files_and_its_trace)
{
    skip_under_thread_sanitizer();
    static const int counts[] = {8, 900}; /* the second takes the trace's number again */
    for (size_t i = 0; i < VRK_COUNT(counts); i++) {
        daemon_files = counts[i];
        unlink(OWN_FILE);
        assert_ends_well(become_a_daemon);
        assert_int_equal(strspn(text_of(OWN_FILE), "x"), daemon_files);
        assert_int_equal(strlen(text_of(OWN_FILE)), daemon_files);
        assert_int_equal(count_steps(TRACE, 0), 2 * 20020);
    }
}

static void take_every_number(void)
{
    configure("driver:sim,record_file:%s", TRACE);
    churn(10);
    assert_ok(vrk_flush_recording());
    int own = open(scratch_file("own", "mine", 4), O_WRONLY | O_APPEND);
    for (int file = STDERR_FILENO + 1; file < 900; file++) {
        dup2(own, file);
    }
    churn(10);
    usleep(SEVERAL_NAPS_US);
}

TEST(descriptors_that_are_replaced_get_nothing_of_ours)
{
    skip_under_thread_sanitizer();
    assert_ends_well(take_every_number);
    assert_string_equal(text_of(OWN_FILE), "mine");
    assert_int_equal(count_steps(TRACE, 0), 40);
}

static void *churn_long(void *unused)
{
    churn(300000);
    return unused;
}

static void close_while_another_thread_allocates(void)
{
    configure("driver:sim,publish_stats:False,record_file:%s", TRACE);
    churn(1);
    pthread_t thread = start_thread(churn_long, NULL);
    usleep(10000);
    for (int file = MOST_DESCRIPTORS / 2; file < MOST_DESCRIPTORS; file++) {
        close(file); /* and not the low numbers, through which the other may be opening it again */
    }
    pthread_join(thread, NULL);
}

TEST(a_descriptor_closed_in_a_burst_costs_no_event)
{
    skip_under_thread_sanitizer();
    assert_ends_well(close_while_another_thread_allocates);
    assert_int_equal(count_steps(TRACE, 0), 600002);
}

static void lose_the_trace(void)
{
    static warning_log log;
    gather_warnings(&log);
    configure("driver:sim,record_file:%s", TRACE);
    churn(10);
    close_all();
    unlink(TRACE);
    scratch_file("run.trace", "mine", 4);
    churn(10);
    assert_status(vrk_flush_recording(), VRK_ERROR_IO);
    assert_contains(log.text, "the program closed its descriptor");
}

TEST(another_file_of_the_same_name_is_not_taken_for_the_trace)
{
    skip_under_thread_sanitizer();
    assert_ends_well(lose_the_trace);
    assert_string_equal(text_of(TRACE), "mine");
}

static atomic_bool is_done;

static void *print_on(void *unused)
{
    size_t printed = 0;
    while (!is_done) {
        printed += write(STDOUT_FILENO, "hello\n", 6) > 0;
        printed += write(STDERR_FILENO, "hello\n", 6) > 0;
    }
    return printed ? &is_done : unused;
}

static void print_to_closed_streams(void)
{
    void *has_printed;
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    pthread_t printer = start_thread(print_on, NULL);
    configure("driver:sim,record_events:1000,record_file:%s", TRACE);
    for (int i = 0; i < 50; i++) {
        churn(10);
        assert_ok(vrk_save_snapshot(SNAPSHOT));
    }
    is_done = true;
    pthread_join(printer, &has_printed);
    assert_null(has_printed);
}

TEST(prints_to_closed_streams_land_in_no_file_of_ours)
{
    skip_under_thread_sanitizer();
    assert_ends_well(print_to_closed_streams);
    assert_int_equal(count_steps(TRACE, 0), 1000);
    assert_int_equal(count_steps(SNAPSHOT, 0), 1000);
}

#define TALKATIVE "driver:sim,page_size_mb:4,exit_summary:True,leak_report:True"

static void open_in_place_of_stderr(int flags)
{
    assert_int_equal(open(OWN_FILE, O_WRONLY | O_CREAT | O_TRUNC | flags, 0600), STDERR_FILENO);
}

static void talk_to_a_data_file(void)
{
    close(STDERR_FILENO);
    open_in_place_of_stderr(O_CLOEXEC);
    configure(TALKATIVE);
    allocate(1, NULL);
}

static void talk_to_a_log(void)
{
    close(STDERR_FILENO);
    open_in_place_of_stderr(0);
    configure(TALKATIVE);
    allocate(1, NULL);
}

static void talk_to_a_broken_pipe(void)
{
    int ends[2];
    signal(SIGPIPE, SIG_DFL);
    assert_int_equal(pipe(ends), 0);
    dup2(ends[1], STDERR_FILENO);
    close(ends[0]);
    configure(TALKATIVE);
    allocate(1, NULL);
}

static long long use_plugin(void *plugin, const char *settings)
{
    long long (*use)(const char *);
    void *address = dlsym(plugin, "use_plugin");
    assert_non_null(address);
    memcpy(&use, &address, sizeof use);
    return use(settings);
}

static void *load_plugin(void)
{
    void *plugin = dlopen(VRK_PLUGIN, RTLD_NOW);
    assert_non_null(plugin);
    return plugin;
}

static void start_without_stderr(void)
{
    close(STDERR_FILENO);
    void *plugin = load_plugin();
    open_in_place_of_stderr(0);
    assert_int_equal(use_plugin(plugin, TALKATIVE), 1);
}

TEST(messages_go_only_to_what_may_be_standard_error)
{
    assert_ends_well(talk_to_a_data_file);
    assert_string_equal(text_of(OWN_FILE), "");
    assert_ends_well(start_without_stderr);
    assert_string_equal(text_of(OWN_FILE), "");
    assert_ends_well(talk_to_a_log);
    assert_contains(text_of(OWN_FILE), "vramkeep: warning: page_size_mb");
    assert_contains(text_of(OWN_FILE), "not freed at exit");
    assert_contains(text_of(OWN_FILE), "never freed");
}

TEST(a_message_that_nobody_reads_does_not_end_the_program)
{
    assert_ends_well(talk_to_a_broken_pipe);
}

/* It does not flush, so the library's thread must. */
static void *churn_until_written(void *steps)
{
    churn(10);
    while (count_steps(TRACE, 0) < (size_t)steps) {
        usleep(5000);
    }
    return NULL;
}

static pthread_t main_thread;

static void *outlive_main(void *unused)
{
    pthread_join(main_thread, NULL);
    churn_until_written((void *)40);
    churn(10);
    return unused;
}

/* A leak checker would miss what only main's stack pointed to. */
static void end_unchecked(void)
{
    _exit(0);
}

static void leave_main(void)
{
    atexit(end_unchecked);
    configure("driver:sim,record_file:%s", TRACE);
    churn(10);
    assert_ok(vrk_flush_recording());
    pthread_exit(NULL);
}

static void leave_main_to_a_worker(void)
{
    main_thread = pthread_self();
    start_thread(outlive_main, NULL);
    leave_main();
}

TEST(the_process_ends_with_the_programs_last_thread)
{
    if (UNDER_THREAD_SANITIZER) {
        skip(); /* which has a thread of its own that never ends */
    }
    assert_ends_well(leave_main);
    assert_int_equal(count_steps(TRACE, 0), 20);
    assert_ends_well(leave_main_to_a_worker);
    assert_int_equal(count_steps(TRACE, 0), 60);
}

static void *start_recording(void *unused)
{
    configure("driver:sim,record_file:%s", TRACE);
    churn(10);
    return unused;
}

static void use_one_thread_after_another(void)
{
    pthread_join(start_thread(start_recording, NULL), NULL);
    for (size_t steps = 40; steps <= 100; steps += 20) {
        pthread_join(start_thread(churn_until_written, (void *)steps), NULL);
    }
}

TEST(writing_goes_on_for_each_new_thread)
{
    assert_ends_well(use_one_thread_after_another);
}

static void cancellation_point(void)
{
    pthread_testcancel();
}

static void on_warning(const char *message, void *unused)
{
    (void)message, (void)unused;
    cancellation_point();
}

static bool on_oom(const vrk_oom_info *info, int attempt, void *unused)
{
    (void)info, (void)attempt, (void)unused;
    cancellation_point();
    return false;
}

static void on_watermark(const vrk_watermark_info *info, void *unused)
{
    (void)info, (void)unused;
    cancellation_point();
}

static void on_holder(const vrk_holder *holder, void *unused)
{
    (void)holder, (void)unused;
    cancellation_point();
}

static const char *volatile last_begun;

#define STEP(call) (last_begun = #call, (call))

VRK_NOINLINE static void make_every_kind_of_call(FILE *out)
{
    void *block;
    size_t faults;
    vrk_device_memory memory = {.struct_size = sizeof memory};
    char settings[2048];
    snprintf(settings, sizeof settings, "record_file:%s,oom_snapshot_file:%s", TRACE, SNAPSHOT);
    pthread_cancel(pthread_self());
    STEP(vrk_configure("driver:sim,sim_capacity_mb:64,debug:True,nvtx:True,page_size_mb:4"));
    STEP(vrk_get_device_memory(0, &memory));
    STEP(vrk_configure(settings));
    vrk_set_warning_callback(on_warning, NULL);
    vrk_set_oom_callback(on_oom, NULL);
    STEP(vrk_configure("sim_capacity_mb:64,backend:native"));
    STEP(vrk_set_watermark(0, 1, on_watermark, NULL));
    STEP(vrk_malloc(&block, 60 * MIB, NULL));
    STEP(vrk_malloc(&(void *){0}, 60 * MIB, NULL));
    STEP(vrk_add_marker("marker"));
    STEP(vrk_save_snapshot(SNAPSHOT));
    STEP(vrk_visit_holders(0, VRK_GROUP_BY_SITE, on_holder, NULL));
    STEP(vrk_print_holders(out, 0, VRK_GROUP_BY_SITE, VRK_FORMAT_TABLE));
    STEP(vrk_print_address(block));
    STEP(vrk_check_memory(&faults));
    STEP(vrk_free(block));
    STEP(vrk_empty_cache());
    STEP(vrk_flush_recording());
    STEP(vrk_configure("record_file:none"));
}

static void *call_and_be_cancelled(void *out)
{
    make_every_kind_of_call(out);
    STEP(pthread_testcancel());
    return NULL;
}

static void call_with_a_cancellation_pending(void)
{
    void *result;
    pthread_join(start_thread(call_and_be_cancelled, stderr), &result);
    assert_string_equal(last_begun, "pthread_testcancel()");
    assert_ptr_equal(result, PTHREAD_CANCELED);
}

TEST(no_call_is_a_cancellation_point)
{
    assert_ends_well(call_with_a_cancellation_pending);
    assert_contains(text_of(TRACE), "\no 62914560 ");
}

VRK_NOINLINE static void allocate_for_a_while(void)
{
    for (size_t i = 0; i < 64; i++) {
        void *block;
        vrk_malloc(&block, 1 + i % 5 * MIB, NULL);
        vrk_free(block);
    }
    vrk_empty_cache();
}

/* It has no variable in memory, whose guards AddressSanitizer would not clear at a cancellation. */
static void *allocate_until_cancelled(void *unused)
{
    for (;;) {
        allocate_for_a_while();
        cancellation_point();
    }
    return unused;
}

static void cancel_busy_threads(void)
{
    configure("driver:sim");
    for (int round = 0; round < 20; round++) {
        pthread_t threads[6];
        configure("record_file:%s", round < 10 ? "none" : TRACE);
        for (size_t i = 0; i < VRK_COUNT(threads); i++) {
            threads[i] = start_thread(allocate_until_cancelled, NULL);
        }
        usleep(5000);
        for (size_t i = 0; i < VRK_COUNT(threads); i++) {
            pthread_cancel(threads[i]);
        }
        for (size_t i = 0; i < VRK_COUNT(threads); i++) {
            pthread_join(threads[i], NULL);
        }
    }
    assert_int_equal(vrk_memory_allocated(0), 0);
    assert_consistent();
}

TEST(cancelled_threads_leave_no_lock_held)
{
    assert_ends_well(cancel_busy_threads);
}

static int count_descriptors(void)
{
    int count = 0;
    for (int file = 0; file < MOST_DESCRIPTORS; file++) {
        count += fcntl(file, F_GETFD) >= 0;
    }
    return count;
}

static void reload_plugin(const char *settings)
{
    for (int i = 0; i < 3; i++) {
        void *plugin = load_plugin();
        assert_int_equal(use_plugin(plugin, settings), 1);
        assert_int_equal(dlclose(plugin), 0);
        usleep(SEVERAL_NAPS_US / 2);
    }
}

static void unload_while_recording(void)
{
    char settings[2048];
    snprintf(settings, sizeof settings, "driver:sim,record_file:%s", TRACE);
    reload_plugin(settings);
}

TEST(a_plugin_may_be_closed_while_it_records)
{
    assert_ends_well(unload_while_recording);
    assert_int_equal(count_steps(TRACE, 0), 6);
}

static void unload_between_uses(void)
{
    int before = count_descriptors();
    reload_plugin("driver:sim");
    assert_int_equal(count_descriptors(), before + 1); /* each allocator has one */
}

TEST(a_plugin_finds_its_cache_again)
{
    assert_ends_well(unload_between_uses);
}

static void *fail_in_plugin(void *unused)
{
    void *plugin = load_plugin();
    assert_int_equal(use_plugin(plugin, "no_such_key:1"), -1);
    dlclose(plugin);
    return unused;
}

static void end_thread_after_unloading(void)
{
    pthread_join(start_thread(fail_in_plugin, NULL), NULL);
}

TEST(a_thread_may_outlive_a_plugin_that_never_started)
{
    assert_ends_well(end_thread_after_unloading);
}

int run_lifecycle_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_daemon_keeps_its_files_and_its_trace),
        cmocka_unit_test(descriptors_that_are_replaced_get_nothing_of_ours),
        cmocka_unit_test(a_descriptor_closed_in_a_burst_costs_no_event),
        cmocka_unit_test(another_file_of_the_same_name_is_not_taken_for_the_trace),
        cmocka_unit_test(prints_to_closed_streams_land_in_no_file_of_ours),
        cmocka_unit_test(messages_go_only_to_what_may_be_standard_error),
        cmocka_unit_test(a_message_that_nobody_reads_does_not_end_the_program),
        cmocka_unit_test(the_process_ends_with_the_programs_last_thread),
        cmocka_unit_test(writing_goes_on_for_each_new_thread),
        cmocka_unit_test(no_call_is_a_cancellation_point),
        cmocka_unit_test(cancelled_threads_leave_no_lock_held),
        cmocka_unit_test(a_plugin_may_be_closed_while_it_records),
        cmocka_unit_test(a_plugin_finds_its_cache_again),
        cmocka_unit_test(a_thread_may_outlive_a_plugin_that_never_started),
    };
    return run_isolated(tests);
}
