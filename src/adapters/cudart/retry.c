/* Memory that the program has freed sits in our cache, where its other calls cannot have it. */
#include "adapters/cudart/runtime.h"

/* Other threads may fill the cache again as fast as it is emptied. */
enum {
    MOST_RETRIES = 8
};

static int64_t count_releases(void)
{
    int64_t releases = 0;
    vrk_stats stats = {.struct_size = sizeof stats};
    int count = 0;
    vrk_device_count(&count);
    for (int device = 0; device < count && vrk_get_stats(device, &stats) == VRK_OK; device++) {
        releases += (int64_t)stats.num_device_free;
    }
    return releases;
}

/* The first retry is made even if this thread gave nothing back, as another may just have. */
static bool make_room(vrk_retry *retry)
{
    int64_t before = retry->releases;
    vrk_runtime_free_postponed();
    vrk_empty_cache();
    retry->releases = count_releases();
    return retry->count++ == 0 || retry->releases != before;
}

vrk_retry vrk_retry_for_runtime(void)
{
    return (vrk_retry){.is_runtime = true, .earlier_error = vrk_real_cudaPeekAtLastError()};
}

vrk_retry vrk_retry_for_driver(void)
{
    return (vrk_retry){0};
}

bool vrk_retry_after(vrk_retry *retry, int error)
{
    if (error == CUDA_SUCCESS && retry->count > 0 && retry->is_runtime) {
        vrk_real_cudaGetLastError(); /* the shortage that was cured */
        vrk_runtime_result(retry->earlier_error);
    }
    return error == CUDA_OUT_OF_MEMORY && retry->count < MOST_RETRIES &&
           !vrk_runtime_settings_in_force()->is_simulated && make_room(retry);
}

#define SERVE(api, name, parameters, arguments)           \
    int vrk_serve_##name parameters                       \
    {                                                     \
        int error;                                        \
        VRK_RETRY(api, error, vrk_real_##name arguments); \
        return error;                                     \
    }
#define SERVE_RUNTIME(name, parameters, arguments) SERVE(runtime, name, parameters, arguments)
#define SERVE_DRIVER(name, parameters, arguments) SERVE(driver, name, parameters, arguments)
VRK_RUNTIME_ALLOCATING_CALLS(SERVE_RUNTIME)
VRK_DRIVER_ALLOCATING_CALLS(SERVE_DRIVER)
