/* Starting on each kind of driver, faults, fork and exit. */
#include "cache/cuda/rig.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void assert_start_fails(fake_cuda_config config, vrk_status status, const char *cause)
{
    fake_cuda_reset(&config);
    void *pointer;
    assert_status(vrk_malloc(&pointer, MIB, NULL), status);
    assert_contains(vrk_last_error(), cause);
}

TEST(each_failure_to_start_names_its_cause)
{
    fake_cuda_config config = fake_cuda_defaults();
    config.device_count = 0;
    assert_start_fails(config, VRK_ERROR_NO_DEVICE, "no GPU");
    config = fake_cuda_defaults();
    config.init_result = CUDA_ERROR_STUB_LIBRARY;
    assert_start_fails(config, VRK_ERROR_NO_DRIVER, "stub");
    config.init_result = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    assert_start_fails(config, VRK_ERROR_NO_DRIVER, "does not match");
    config = fake_cuda_defaults();
    config.driver_version = 11040;
    assert_start_fails(config, VRK_ERROR_DRIVER_TOO_OLD, "CUDA 11.4");
    start(GIB);
    churn(MIB, NULL);
}

static void work_on_driver(int version)
{
    fake_cuda_config config = machine(GIB);
    config.driver_version = version;
    config.align_256 = true;
    start_on(config, 0);
    CUstream own = new_stream();
    buffer shared = take(32 * MIB, own);
    share(shared, own, NULL);
    assert_ok(vrk_free(shared.pointer));
    begin_capture(own);
    churn(MIB, own);
    destroy_graph(end_capture(own));
    assert_all_returns();
}

TEST(driver_12_0_works)
{
    work_on_driver(12000);
}

TEST(driver_12_8_works)
{
    work_on_driver(12080);
}

TEST(driver_13_0_works)
{
    work_on_driver(13000);
}

TEST(a_driver_that_forks_as_it_starts_works)
{
    fake_cuda_config config = machine(GIB);
    config.init_forks = true;
    fake_cuda_reset(&config);
    assert_ok(vrk_free(allocate(MIB, NULL)));
}

TEST(a_sticky_error_is_reported_as_itself)
{
    start(GIB);
    configure("memory_limit_mb:512");
    CUstream own = new_stream();
    buffer pending = take(200 * MIB, own);
    buffer recorded = take(200 * MIB, own);
    share(pending, own, NULL);
    share(recorded, own, NULL);
    assert_ok(vrk_free(pending.pointer));
    fake_cuda_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
    for (size_t size = 50 * MIB; size < 4 * GIB; size *= 4) {
        void *pointer;
        assert_status(vrk_malloc(&pointer, size, NULL), VRK_ERROR_DEVICE_FAULT);
        assert_contains(vrk_last_error(), "CUDA_ERROR_ILLEGAL_ADDRESS");
    }
    assert_int_equal(vrk_to_cuda_error(VRK_ERROR_DEVICE_FAULT), CUDA_ERROR_ILLEGAL_ADDRESS);
    /* A program that is cleaning up destroys its streams, whatever vrk_release_stream says. */
    fake_cuda_clear_calls();
    assert_ok(vrk_free(recorded.pointer));
    assert_int_equal(fake_cuda_calls("cuStreamIsCapturing"), 0);
    assert_status(vrk_empty_cache(), VRK_ERROR_DEVICE_FAULT);
    assert_int_equal(stats_of(0).num_ooms, 0);
    assert_ok(vrk_release_device(0));
}

static void assert_exits_cleanly(pid_t child)
{
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

TEST(a_forked_child_gets_a_clear_error)
{
    start(GIB);
    void *inherited = take(MIB, NULL).pointer;
    churn(MIB, NULL);
    pid_t child = fork();
    if (child == 0) {
        void *pointer;
        fake_cuda_clear_calls();
        _exit(vrk_malloc(&pointer, MIB, NULL) != VRK_ERROR_FORKED ||
              vrk_free(inherited) != VRK_ERROR_FORKED || vrk_empty_cache() != VRK_ERROR_FORKED ||
              !strstr(vrk_last_error(), "fork") || fake_cuda_calls(NULL) != 0);
    }
    assert_exits_cleanly(child);
    assert_ok(vrk_free(inherited));
}

static void *late_blocks[4];
static CUstream late_stream;

static void free_while_the_driver_unloads(void)
{
    fake_cuda_deinitialize();
    if (vrk_free(late_blocks[0]) || vrk_free_sync(late_blocks[1]) ||
        vrk_free_on_stream(late_blocks[2], late_stream) || vrk_release_stream(late_stream) ||
        vrk_empty_cache() || vrk_release_device(0) || *vrk_last_error()) {
        _exit(1);
    }
}

TEST(frees_during_exit_are_quiet)
{
    int errors[2];
    assert_int_equal(pipe(errors), 0);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        dup2(errors[1], STDERR_FILENO);
        atexit(free_while_the_driver_unloads);
        start(GIB);
        late_stream = new_stream();
        for (size_t i = 0; i < VRK_COUNT(late_blocks); i++) {
            buffer late = take(32 * MIB, NULL);
            share(late, NULL, late_stream);
            late_blocks[i] = late.pointer;
        }
        churn(32 * MIB, NULL);
        exit(0);
    }
    close(errors[1]);
    char text[256] = "";
    assert_true(read(errors[0], text, sizeof text - 1) >= 0);
    assert_string_equal(text, "");
    assert_exits_cleanly(child);
}

int run_process_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(each_failure_to_start_names_its_cause),
        BOTH_MODES(driver_12_0_works),
        BOTH_MODES(driver_12_8_works),
        BOTH_MODES(driver_13_0_works),
        FIXED(a_driver_that_forks_as_it_starts_works),
        BOTH_MODES(a_sticky_error_is_reported_as_itself),
        FIXED(a_forked_child_gets_a_clear_error),
        BOTH_MODES(frees_during_exit_are_quiet),
    };
    return run_isolated(tests);
}
