/* The calls about device memory. */
#include "adapters/cudart/runtime.h"

#include <limits.h>
#include <vramkeep/adapters.h>
#include <vramkeep/watch.h>

/* A multiple of every GPU's texture pitch alignment. */
#define PITCH_UNIT ((size_t)512)

enum {
    CAPTURE_MODE_RELAXED = 2
};

static atomic_bool has_served;
static atomic_uint resets;

/* Where this thread last had the runtime make a context current. */
static VRK_THREAD_LOCAL int entered_device = -1;
static VRK_THREAD_LOCAL unsigned entered_after_resets;

bool vrk_runtime_has_served(void)
{
    return has_served;
}

/* cudaMalloc leaves the device's context alive and current, which cudaSetDevice need not. We rely
 * on that, and so do programs that also use the driver API. cudaFree(NULL) does the same, and in
 * relaxed mode it spoils no capture. */
static int enter_context(void)
{
    int device;
    unsigned resets_now = resets;
    int error = vrk_runtime_current_device(&device);
    if (error || (device == entered_device && resets_now == entered_after_resets)) {
        return error;
    }
    int mode = CAPTURE_MODE_RELAXED;
    bool is_relaxed = !vrk_real_cudaThreadExchangeStreamCaptureMode(&mode);
    error = vrk_runtime_forwarded(vrk_real_cudaFree(NULL));
    if (is_relaxed) {
        vrk_real_cudaThreadExchangeStreamCaptureMode(&mode);
    }
    entered_device = error ? -1 : device;
    entered_after_resets = resets_now;
    return error;
}

/* Libraries enable peer access, and the program copies between devices, out of our sight. */
static void open_pages(void)
{
    static atomic_uint opened_after_resets = UINT_MAX;
    unsigned resets_now = resets;
    if (opened_after_resets != resets_now && vrk_open_pages_to_peers() == VRK_OK) {
        opened_after_resets = resets_now;
    }
}

static vrk_status allocate(void **ptr, size_t size)
{
    if (!vrk_runtime_settings_in_force()->is_shareable) {
        return vrk_malloc(ptr, size, VRK_STREAM_LEGACY);
    }
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_SHAREABLE;
    return vrk_malloc_ex(ptr, size, VRK_STREAM_LEGACY, &options);
}

int vrk_serve_cudaMalloc(void **ptr, size_t size)
{
    if (!has_served) {
        has_served = true;
    }
    int error = ptr ? enter_context() : vrk_runtime_result(CUDA_INVALID_VALUE);
    if (error) {
        return error;
    }
    open_pages();
    vrk_runtime_free_postponed();
    vrk_status status = allocate(ptr, size);
    if (VRK_LIKELY(status == VRK_OK)) {
        return CUDA_SUCCESS;
    }
    /* The program can show only the code, and the message has the cause. */
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        VRK_WARN_ONCE("cudaMalloc failed: %s", vrk_last_error());
    } else if (status != VRK_ERROR_SHUTTING_DOWN) {
        VRK_WARN_ONCE("cudaMalloc cannot be served: %s", vrk_last_error());
    }
    return vrk_runtime_status(status);
}

int vrk_serve_cudaMallocPitch(void **ptr, size_t *pitch, size_t width, size_t height)
{
    if (!ptr || !pitch) {
        return vrk_runtime_result(CUDA_INVALID_VALUE);
    }
    size_t row = (width + PITCH_UNIT - 1) / PITCH_UNIT * PITCH_UNIT;
    size_t size;
    if (row < width || __builtin_mul_overflow(row, height, &size)) {
        size = SIZE_MAX;
    }
    int error = vrk_serve_cudaMalloc(ptr, size);
    if (!error) {
        *pitch = size ? row : 0;
    }
    return error;
}

bool vrk_runtime_is_foreign(const void *ptr)
{
    return !ptr || (!vrk_owns(ptr) && !vrk_is_reserved(ptr));
}

int vrk_serve_cudaFree(void *ptr)
{
    if (!vrk_runtime_is_foreign(ptr)) {
        return vrk_runtime_free(ptr);
    }
    int error = vrk_real_cudaFree(ptr);
    if (error && !vrk_runtime_forwarded(error)) {
        return ptr ? vrk_runtime_result(CUDA_INVALID_VALUE) : CUDA_SUCCESS;
    }
    return error;
}

/* cudaFreeAsync accepts cudaMalloc's memory. Its next user may be on any stream, so the order of
 * this one stream is not enough. */
#define SERVE_FREE(name, parameters, arguments)                                     \
    int vrk_serve_##name parameters                                                 \
    {                                                                               \
        return vrk_runtime_is_foreign((void *)ptr) ? vrk_real_##name arguments      \
                                                   : vrk_runtime_free((void *)ptr); \
    }
VRK_TWINS(SERVE_FREE, cudaFreeAsync, (void *ptr, vrk_stream stream), (ptr, stream))

/* So does the driver, which would free the whole segment. */
VRK_TWINS(SERVE_FREE, cuMemFreeAsync, (vrk_cuda_address ptr, vrk_stream stream), (ptr, stream))
SERVE_FREE(cuMemFree_v2, (vrk_cuda_address ptr), (ptr))

static bool count_cache_as_free(int device, size_t *free_bytes, size_t *total_bytes)
{
    vrk_device_memory memory = {.struct_size = sizeof memory};
    vrk_runtime_free_postponed();
    if (vrk_get_device_memory(device, &memory) != VRK_OK) {
        return false;
    }
    if (free_bytes) {
        *free_bytes = memory.room_bytes;
    }
    if (total_bytes) {
        *total_bytes = memory.total_bytes;
    }
    return true;
}

/* The real call comes first, to make a context current or fail just as it would alone. */
int vrk_serve_cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    int device;
    int error = vrk_real_cudaMemGetInfo(free_bytes, total_bytes);
    bool is_counted = !vrk_runtime_forwarded(error) && !vrk_runtime_current_device(&device) &&
                      count_cache_as_free(device, free_bytes, total_bytes);
    return is_counted ? CUDA_SUCCESS : error;
}

int vrk_serve_cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    int device;
    int error = vrk_real_cuMemGetInfo_v2(free_bytes, total_bytes);
    if (!error && has_served && !vrk_runtime_settings_in_force()->is_simulated &&
        !vrk_real_cuCtxGetDevice(&device)) {
        count_cache_as_free(device, free_bytes, total_bytes);
    }
    return error;
}

/* A handle names a whole driver allocation, and opens at its start. */
int vrk_serve_cudaIpcGetMemHandle(void *handle, void *ptr)
{
    vrk_pointer_info info = {.struct_size = sizeof info};
    if (vrk_runtime_is_foreign(ptr)) {
        return vrk_real_cudaIpcGetMemHandle(handle, ptr);
    }
    if (vrk_get_pointer_info(ptr, &info) != VRK_OK) {
        return vrk_runtime_result(CUDA_INVALID_VALUE);
    }
    if (info.expandable || info.segment_offset != 0) {
        VRK_WARN_ONCE("cudaIpcGetMemHandle was refused, since the block is only part of a driver "
                      "allocation: set cuda_malloc_shareable:True");
        return vrk_runtime_result(CUDA_NOT_SUPPORTED);
    }
    return vrk_real_cudaIpcGetMemHandle(handle, ptr);
}

int vrk_serve_cudaDeviceReset(void)
{
    int device;
    int count;
    vrk_runtime_free_postponed();
    if (!vrk_runtime_current_device(&device) && vrk_device_count(&count) == VRK_OK) {
        vrk_status status = vrk_release_device(device);
        if (status != VRK_OK) {
            VRK_WARN_ONCE("cudaDeviceReset was refused: %s", vrk_last_error());
            return vrk_runtime_status(status);
        }
        vrk_runtime_forget_peers(device);
    }
    int error = vrk_runtime_forwarded(vrk_real_cudaDeviceReset());
    resets++;
    if (has_served) {
        open_pages(); /* a reset may take away the device's rights to the others' pages */
    }
    return error;
}

/* From now on the peer's work may use our blocks, so a free has to wait for it. */
int vrk_serve_cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    int device;
    int error = vrk_real_cudaDeviceEnablePeerAccess(peer, flags);
    if (error || vrk_runtime_settings_in_force()->is_simulated) {
        return error;
    }
    vrk_runtime_start_waiting("enabled peer access");
    error = vrk_runtime_current_device(&device);
    if (error) {
        return error;
    }
    vrk_status status = vrk_enable_peer_access(peer, device);
    if (status == VRK_OK) {
        vrk_runtime_note_peer(peer, device);
    }
    return vrk_runtime_status(status);
}
