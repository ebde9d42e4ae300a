/* The calls that make streams, which change what a free may do, or attach memory to them. */
#include "adapters/cudart/runtime.h"

enum {
    STREAM_NON_BLOCKING = 1,
    ATTACH_GLOBAL = 1,
    ATTACH_HOST = 2,
    ATTACH_SINGLE = 4,
    CONCURRENT_MANAGED_ACCESS = 89
};

#define SERVE_CREATION(api, name, parameters, arguments)             \
    int vrk_serve_##name parameters                                  \
    {                                                                \
        int error;                                                   \
        VRK_RETRY(api, error, vrk_real_##name arguments);            \
        if (!error && flags & STREAM_NON_BLOCKING) {                 \
            vrk_runtime_start_waiting("made a non-blocking stream"); \
        }                                                            \
        return error;                                                \
    }
/* clang-format off */
SERVE_CREATION(runtime, cudaStreamCreateWithFlags, (vrk_stream *stream, unsigned flags),
               (stream, flags))
SERVE_CREATION(runtime, cudaStreamCreateWithPriority,
               (vrk_stream *stream, unsigned flags, int priority), (stream, flags, priority))
SERVE_CREATION(driver, cuStreamCreate, (vrk_stream *stream, unsigned flags), (stream, flags))
SERVE_CREATION(driver, cuStreamCreateWithPriority,
               (vrk_stream *stream, unsigned flags, int priority), (stream, flags, priority))
/* clang-format on */

/* The driver would attach the whole segment: the block's neighbours too, and whoever has the block
 * next. So a block of ours stays attached globally. Where the host and the device may use managed
 * memory at once, that allows all that any other attachment would. */
static int attach(const void *ptr, size_t size, unsigned flags)
{
    vrk_pointer_info info = {.struct_size = sizeof info};
    if (vrk_get_pointer_info(ptr, &info) != VRK_OK || info.kind != VRK_MEMORY_MANAGED ||
        (size && size != info.requested_bytes) ||
        (flags != ATTACH_GLOBAL && flags != ATTACH_HOST && flags != ATTACH_SINGLE)) {
        return CUDA_INVALID_VALUE;
    }
    int is_harmless = flags == ATTACH_GLOBAL || vrk_runtime_settings_in_force()->is_simulated;
    if (!is_harmless) {
        vrk_real_cuDeviceGetAttribute(&is_harmless, CONCURRENT_MANAGED_ACCESS, info.device);
    }
    if (!is_harmless) {
        VRK_WARN_ONCE("cudaStreamAttachMemAsync was refused, since it would act on the block's "
                      "neighbours too: take such memory from cudaMallocManaged");
    }
    return is_harmless ? CUDA_SUCCESS : CUDA_NOT_SUPPORTED;
}

#define SERVE_RUNTIME_ATTACHMENT(name, parameters, arguments)                              \
    int vrk_serve_##name(vrk_stream stream, void *ptr, size_t size, unsigned flags)        \
    {                                                                                      \
        return vrk_runtime_is_foreign(ptr) ? vrk_real_##name(stream, ptr, size, flags)     \
                                           : vrk_runtime_result(attach(ptr, size, flags)); \
    }
#define SERVE_DRIVER_ATTACHMENT(name, parameters, arguments)                                   \
    int vrk_serve_##name(vrk_stream stream, vrk_cuda_address ptr, size_t size, unsigned flags) \
    {                                                                                          \
        return vrk_runtime_is_foreign((void *)ptr) ? vrk_real_##name(stream, ptr, size, flags) \
                                                   : attach((void *)ptr, size, flags);         \
    }
VRK_TWINS(SERVE_RUNTIME_ATTACHMENT, cudaStreamAttachMemAsync, , )
VRK_TWINS(SERVE_DRIVER_ATTACHMENT, cuStreamAttachMemAsync, , )
