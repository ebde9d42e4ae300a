/* The settings, warnings, and the thread's last error. */
#include "adapters/cudart/runtime.h"
#include "base/error.h"
#include "base/stderr.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static vrk_runtime_settings settings = {.free_waits = true};

/* The runtime's own record is cleared when this is set, so an error found there is the later. */
static _Thread_local int last_error;

static void read_settings(void)
{
    char *json;
    if (vrk_format_settings(&json, VRK_FORMAT_JSON) == VRK_OK) {
        settings.free_waits = !strstr(json, "\"cuda_free_waits\": false");
        settings.is_shareable = strstr(json, "\"cuda_malloc_shareable\": true");
        settings.is_simulated = strstr(json, "\"driver\": \"sim\"");
        free(json);
    }
}

_Atomic(const vrk_runtime_settings *) vrk_runtime_known_settings;

const vrk_runtime_settings *vrk_runtime_read_settings(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    vrk_runtime_known_settings = &settings;
    return &settings;
}

void vrk_runtime_warn(const char *format, ...)
{
    char text[2 * VRK_MESSAGE_MAX]; /* it may quote one of the library's */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    vrk_print_to_stderr("vramkeep: warning: %s\n", text);
}

int vrk_runtime_result(int error)
{
    if (error != CUDA_SUCCESS) {
        vrk_real_cudaGetLastError();
        last_error = error;
    }
    return error;
}

int vrk_runtime_status(vrk_status status)
{
    return status == VRK_OK ? CUDA_SUCCESS : vrk_runtime_result(vrk_to_cuda_error(status));
}

int vrk_runtime_forwarded(int error)
{
    bool lacks_gpu = error == CUDA_NO_DRIVER || error == CUDA_NO_DEVICE;
    return lacks_gpu && vrk_runtime_settings_in_force()->is_simulated ? CUDA_SUCCESS : error;
}

int vrk_runtime_current_device(int *device)
{
    *device = 0;
    return vrk_runtime_settings_in_force()->is_simulated ? CUDA_SUCCESS
                                                         : vrk_real_cudaGetDevice(device);
}

int vrk_serve_cudaGetLastError(void)
{
    int theirs = vrk_runtime_forwarded(vrk_real_cudaGetLastError());
    int ours = last_error;
    last_error = CUDA_SUCCESS;
    return theirs ? theirs : ours;
}

int vrk_serve_cudaPeekAtLastError(void)
{
    int theirs = vrk_runtime_forwarded(vrk_real_cudaPeekAtLastError());
    return theirs ? theirs : last_error;
}
