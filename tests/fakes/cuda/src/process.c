/* The driver's life as a whole: start, failure, exit, reset and the count of what is alive. */
#include "capture.h"
#include "graphs.h"

#include <sys/wait.h>
#include <unistd.h>

static void fork_helper(void)
{
    unlock_driver();
    pid_t child = fork();
    if (child == 0) {
        _exit(0);
    }
    if (child > 0) {
        waitpid(child, NULL, 0);
    }
    lock_driver();
}

CUresult cuInit(unsigned Flags)
{
    ENTER(cuInit);
    REQUIRE(Flags == 0);
    TRY((CUresult)config.init_result);
    if (config.init_forks && !process.initialized) {
        fork_helper();
    }
    if (!process.initialized) {
        TRY(discover_devices());
        process.initialized = true;
    }
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    ENTER(cuDriverGetVersion);
    REQUIRE(driverVersion);
    *driverVersion = config.driver_version;
    return CUDA_SUCCESS;
}

void fake_cuda_deinitialize(void)
{
    CONTROL();
    process.deinitialized = true;
}

void fake_cuda_set_sticky_error(CUresult error)
{
    CONTROL();
    process.sticky_error = error;
    announce_change();
}

void fake_cuda_reset(const fake_cuda_config *wanted)
{
    CONTROL();
    pause_device();
    pause_destructors();
    reset_green_contexts();
    reset_contexts();
    reset_graphs();
    reset_user_objects();
    reset_vmm();
    reset_stalls();
    reset_calls();
    reset_violations();
    config = wanted ? *wanted : fake_cuda_defaults();
    reset_lookup();
}

fake_cuda_live fake_cuda_count_live(void)
{
    CONTROL();
    fake_cuda_live live = {0};
    count_contexts(&live);
    count_vmm(&live);
    count_memory(&live);
    live.events = table_count(&events);
    live.streams = table_count(&streams);
    live.graphs = table_count(&graphs) + table_count(&executables);
    live.user_objects = count_user_objects();
    live.pending_work = count_pending_work();
    return live;
}
