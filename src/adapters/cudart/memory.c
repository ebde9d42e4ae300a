/* The runtime's calls about device memory. */
#include "adapters/cudart/runtime.h"

#include <vramkeep/adapters.h>
#include <vramkeep/watch.h>

/* A multiple of every GPU's texture pitch alignment. */
#define PITCH_UNIT ((size_t)512)

static atomic_bool has_served;
static _Thread_local bool has_context;

bool vrk_runtime_has_served(void)
{
    return has_served;
}

/* cudaMalloc leaves a context current, on which programs that also use the driver API rely. */
static int enter_context(void)
{
    int error = has_context ? CUDA_SUCCESS : vrk_runtime_forwarded(vrk_real_cudaFree(NULL));
    has_context = error == CUDA_SUCCESS;
    return error;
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
    vrk_runtime_free_postponed();
    vrk_status status = allocate(ptr, size);
    /* The program can show only the code, and the message has the cause. */
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        VRK_WARN_ONCE("cudaMalloc failed: %s", vrk_last_error());
    } else if (status != VRK_OK && status != VRK_ERROR_SHUTTING_DOWN) {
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

static bool is_foreign(const void *ptr)
{
    return !ptr || (!vrk_owns(ptr) && !vrk_is_reserved(ptr));
}

int vrk_serve_cudaFree(void *ptr)
{
    if (!is_foreign(ptr)) {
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
int vrk_serve_cudaFreeAsync(void *ptr, vrk_stream stream)
{
    return is_foreign(ptr) ? vrk_real_cudaFreeAsync(ptr, stream) : vrk_runtime_free(ptr);
}

int vrk_serve_cudaFreeAsync_ptsz(void *ptr, vrk_stream stream)
{
    return is_foreign(ptr) ? vrk_real_cudaFreeAsync_ptsz(ptr, stream) : vrk_runtime_free(ptr);
}

int vrk_serve_cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    int device;
    vrk_device_memory memory = {.struct_size = sizeof memory};
    vrk_runtime_free_postponed();
    if (enter_context() || vrk_runtime_current_device(&device) ||
        vrk_get_device_memory(device, &memory) != VRK_OK) {
        return vrk_real_cudaMemGetInfo(free_bytes, total_bytes);
    }
    if (free_bytes) {
        *free_bytes = memory.room_bytes;
    }
    if (total_bytes) {
        *total_bytes = memory.total_bytes;
    }
    return CUDA_SUCCESS;
}

/* A handle names a whole driver allocation, and opens at its start. */
int vrk_serve_cudaIpcGetMemHandle(void *handle, void *ptr)
{
    vrk_pointer_info info = {.struct_size = sizeof info};
    if (is_foreign(ptr)) {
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
    has_context = false;
    return vrk_runtime_forwarded(vrk_real_cudaDeviceReset());
}

/* The runtime's peer access does not reach expandable segments. */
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
