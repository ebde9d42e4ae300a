/* Lookup, start-up, devices, contexts, the process's life, and faults. */
#include "support.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOK_UP(function, name, version, flags) \
    cuGetProcAddress(name, (void **)&(function), version, flags, NULL)

TEST(lookup_follows_the_version)
{
    PFN_cuMemAlloc_v3020 allocate;
    OK(LOOK_UP(allocate, "cuMemAlloc", 3020, 1));
    OK(allocate(&block, 1));
    OK(LOOK_UP(allocate, "cuMemAlloc", 2000, 1));
    BREAKS(allocate(&block, 1), INVALID_VALUE, WRONG_ABI);
    OK(LOOK_UP(allocate, "cuNothing", 12000, 1));
    assert_true(!allocate);

    PFN_cuCtxGetDevice_v13000 get_device;
    CUdevice device;
    OK(LOOK_UP(get_device, "cuCtxGetDevice", 13000, 1));
    BREAKS(get_device(&device, primary), INVALID_VALUE, WRONG_ABI);
    RESTART_WITH(any_abi, true);
    OK(LOOK_UP(get_device, "cuCtxGetDevice", 13000, 1));
    OK(get_device(&device, primary));

    PFN_cuStreamGetId_v12000 get_id;
    unsigned long long ids[2];
    OK(LOOK_UP(get_id, "cuEventRecord", 2000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
    assert_true(!get_id);
    OK(LOOK_UP(get_id, "cuStreamGetId", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
    OK(get_id(NULL, &ids[0]));
    OK(cuStreamGetId(CU_STREAM_PER_THREAD, &ids[1]));
    assert_int_equal(ids[0], ids[1]);
}

TEST(older_drivers_lack_newer_functions)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    void *function;
    RESTART_WITH(driver_version, 12080);
    OK(LOOK_UP(function, "cuStreamGetDevice", 12080, 1));
    assert_non_null(function);
    RESTART_WITH(driver_version, 12000);
    GIVES(LOOK_UP(function, "cuInit", 12080, 1), INVALID_VALUE);
    OK(LOOK_UP(function, "cuStreamGetDevice", 12000, 1));
    assert_null(function);
    assert_non_null(dlsym(library, "cuGetProcAddress_v2"));
    RESTART_WITH(driver_version, 11040);
    assert_null(dlsym(library, "cuGetProcAddress_v2"));
    assert_non_null(dlsym(library, "cuGetProcAddress"));
    dlclose(library);
}

TEST(start_up_can_fail)
{
    int count;
    const char *name;
    fake_cuda_config config = fake_cuda_defaults();
    config.visible_devices = "";
    fake_cuda_reset(&config);
    GIVES(cuInit(0), NO_DEVICE);
    GIVES(cuDeviceGetCount(&count), NOT_INITIALIZED);
    OK(cuGetErrorName(CUDA_ERROR_NO_DEVICE, &name));
    assert_string_equal(name, "CUDA_ERROR_NO_DEVICE");
    config.init_result = CUDA_ERROR_STUB_LIBRARY;
    fake_cuda_reset(&config);
    GIVES(cuInit(0), STUB_LIBRARY);
    GIVES(cuGetErrorString(CUDA_ERROR_STUB_LIBRARY, &name), STUB_LIBRARY);
}

TEST(visible_devices_set_the_ordinals)
{
    CUuuid second;
    CUuuid seen;
    int count;
    OK(cuDeviceGetUuid(&second, 1));
    const char *lists[] = {"1,7,0", "GPU-a1"};
    for (size_t i = 0; i < 2; i++) {
        RESTART_WITH(visible_devices, lists[i]);
        OK(cuDeviceGetCount(&count));
        assert_int_equal(count, 1);
        OK(cuDeviceGetUuid(&seen, 0));
        assert_memory_equal(&seen, &second, sizeof seen);
        GIVES(cuDeviceGetUuid(&seen, 1), INVALID_DEVICE);
    }
}

TEST(a_reset_keeps_the_handle_and_destroys_the_contents)
{
    unsigned long long before;
    unsigned long long after;
    CUcontext again;
    OK(cuCtxGetId(NULL, &before));
    fake_cuda_touch(a, block, 8, 1);
    OK(cuDevicePrimaryCtxReset(0));
    GIVES(cuCtxGetId(NULL, &after), CONTEXT_IS_DESTROYED);
    GIVES(cuMemAlloc(&block, 1), CONTEXT_IS_DESTROYED);
    BREAKS(cuStreamQuery(a), INVALID_HANDLE, DEAD_HANDLE);
    BREAKS(cuEventQuery(event), INVALID_HANDLE, DEAD_HANDLE);
    assert_int_equal(LIVE(allocations) + LIVE(contexts) + LIVE(pending_work), 0);
    OK(cuDevicePrimaryCtxRetain(&again, 0));
    assert_ptr_equal(again, primary);
    OK(cuCtxGetId(NULL, &after));
    assert_int_not_equal(before, after);
    assert_int_equal(LIVE(retains), 2);
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuDevicePrimaryCtxRelease(0));
    assert_int_equal(LIVE(contexts), 0);
    BREAKS(cuDevicePrimaryCtxRelease(0), INVALID_CONTEXT, BAD_ARGUMENT);
}

TEST(user_contexts_stack_and_reuse_handles)
{
    CUcontext first;
    CUcontext second;
    unsigned long long id;
    OK(cuCtxCreate(&first, NULL, 0, 1));
    GIVES(cuEventRecord(event, NULL), INVALID_HANDLE);
    OK(cuCtxDestroy(first));
    BREAKS(cuCtxGetId(first, &id), INVALID_HANDLE, DEAD_HANDLE);
    BREAKS(cuCtxPushCurrent(first), INVALID_HANDLE, DEAD_HANDLE);
    OK(cuCtxCreate(&second, NULL, 0, 0));
    assert_ptr_equal(first, second);
    OK(cuCtxPopCurrent(NULL));
    OK(cuCtxPopCurrent(&second));
    assert_ptr_equal(second, primary);
    GIVES(cuMemAlloc(&block, 1), INVALID_CONTEXT);
    BREAKS(cuCtxPopCurrent(NULL), INVALID_CONTEXT, BAD_ARGUMENT);
}

static int status_of_child(int (*child)(void))
{
    pid_t pid = fork();
    if (pid == 0) {
        _exit(child());
    }
    int status = 0;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return status;
}

static int initialise(void)
{
    return (int)cuInit(0);
}

static int break_a_rule(void)
{
    close(STDERR_FILENO);
    signal(SIGABRT, SIG_DFL);
    fake_cuda_reset(NULL);
    return (int)cuInit(1);
}

static int forks;

static void count_fork(void)
{
    forks++;
}

TEST(forks_and_exit)
{
    assert_int_equal(WEXITSTATUS(status_of_child(initialise)), CUDA_ERROR_NOT_INITIALIZED);
    pthread_atfork(count_fork, NULL, NULL);
    RESTART_WITH(init_forks, true);
    assert_int_equal(forks, 1);
    fake_cuda_deinitialize();
    GIVES(cuMemFree(block), DEINITIALIZED);
}

TEST(violations_abort_unless_collected_or_waived)
{
    assert_int_equal(WTERMSIG(status_of_child(break_a_rule)), SIGABRT);
    RESTART_WITH(report_refusals, false);
    GIVES(cuMemFree(block + 1), INVALID_VALUE);
    BREAKS(cuEventQuery(NULL), INVALID_HANDLE, DEAD_HANDLE);
}

TEST(a_sticky_error_outlives_a_reset)
{
    fake_cuda_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
    GIVES(cuEventQuery(event), ILLEGAL_ADDRESS);
    OK(cuDevicePrimaryCtxReset(0));
    GIVES(cuDevicePrimaryCtxRetain(&primary, 0), ILLEGAL_ADDRESS);
}

TEST(faults_hit_the_chosen_calls)
{
    fake_cuda_clear_calls();
    fake_cuda_fail("cuMemAlloc", 2, false, CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemAlloc(&block, 1));
    OK(cuEventQuery(event));
    GIVES(cuMemAlloc(&block, 1), OUT_OF_MEMORY);
    OK(cuMemAlloc(&block, 1));
    fake_cuda_fail(NULL, 1, true, CUDA_ERROR_UNKNOWN);
    GIVES(cuMemFree(block), UNKNOWN);
    fake_cuda_exempt_thread(true);
    OK(cuMemFree(block));
    fake_cuda_exempt_thread(false);
    GIVES(cuEventQuery(event), UNKNOWN);
    assert_int_equal(fake_cuda_faults_fired(), 3);
    assert_int_equal(fake_cuda_calls("cuMemAlloc"), 3);
    assert_int_equal(fake_cuda_calls(NULL), 6);
    fake_cuda_clear_faults();
    OK(cuEventQuery(event));
}

static void note_call(const char *function, void *data)
{
    OK(cuCtxSynchronize());
    *(const char **)data = function;
}

TEST(the_hook_runs_in_blocking_calls)
{
    const char *seen = "";
    fake_cuda_set_blocking_hook(note_call, &seen);
    OK(cuEventQuery(event));
    assert_string_equal(seen, "");
    OK(cuMemFree(block));
    assert_string_equal(seen, "cuMemFree");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(lookup_follows_the_version),
        CASE(older_drivers_lack_newer_functions),
        CASE(start_up_can_fail),
        CASE(visible_devices_set_the_ordinals),
        CASE(a_reset_keeps_the_handle_and_destroys_the_contents),
        CASE(user_contexts_stack_and_reuse_handles),
        CASE(forks_and_exit),
        CASE(violations_abort_unless_collected_or_waived),
        CASE(a_sticky_error_outlives_a_reset),
        CASE(faults_hit_the_chosen_calls),
        CASE(the_hook_runs_in_blocking_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
