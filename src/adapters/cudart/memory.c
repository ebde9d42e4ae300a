/* The calls about device memory, other than those that free it. */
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
static atomic_uint epoch = 1; /* see vrk_runtime_break_routine() */

static VRK_THREAD_LOCAL struct {
    int device;             /* where it last had the runtime make a context current */
    unsigned resets;        /* and when */
    unsigned routine_epoch; /* while this lasts, cudaMalloc on that device has only to allocate */
} entered = {.device = -1};

void vrk_runtime_break_routine(void)
{
    epoch++;
}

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
    if (error || (device == entered.device && resets_now == entered.resets)) {
        return error;
    }
    int mode = CAPTURE_MODE_RELAXED;
    bool is_relaxed = !vrk_real_cudaThreadExchangeStreamCaptureMode(&mode);
    error = vrk_runtime_forwarded(vrk_real_cudaFree(NULL));
    if (is_relaxed) {
        vrk_real_cudaThreadExchangeStreamCaptureMode(&mode);
    }
    entered.device = error ? -1 : device;
    entered.resets = resets_now;
    return error;
}

/* Libraries enable peer access, and the program copies between devices, out of our sight. */
static bool open_pages(void)
{
    static atomic_uint opened_after_resets = UINT_MAX;
    unsigned resets_now = resets;
    if (opened_after_resets != resets_now && vrk_open_pages_to_peers() == VRK_OK) {
        opened_after_resets = resets_now;
    }
    return opened_after_resets == resets_now;
}

/* The program can show only the code, and the message has the cause. */
VRK_COLD static int fail_to_allocate(vrk_status status)
{
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        VRK_WARN_ONCE("cudaMalloc failed: %s", vrk_last_error());
    } else if (status != VRK_ERROR_SHUTTING_DOWN) {
        VRK_WARN_ONCE("cudaMalloc cannot be served: %s", vrk_last_error());
    }
    return vrk_runtime_status(status);
}

/* Its prefix keeps it out of recorded stacks. */
VRK_NOINLINE static int vrk_allocate_with_care(void **ptr, size_t size)
{
    unsigned epoch_now = epoch;
    has_served = true;
    int error = ptr ? enter_context() : vrk_runtime_result(CUDA_INVALID_VALUE);
    if (error) {
        return error;
    }
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = vrk_runtime_settings_in_force()->is_shareable ? VRK_ALLOC_SHAREABLE : 0;
    bool are_open = open_pages();
    entered.routine_epoch =
        vrk_runtime_free_postponed() && are_open && !options.flags ? epoch_now : 0;
    vrk_status status = vrk_malloc_ex(ptr, size, VRK_STREAM_LEGACY, &options);
    return status == VRK_OK ? CUDA_SUCCESS : fail_to_allocate(status);
}

static bool is_routine(void)
{
    int device;
    return entered.routine_epoch == epoch &&
           (vrk_runtime_known_settings->is_simulated ||
            (!vrk_real_cudaGetDevice(&device) && device == entered.device));
}

int vrk_serve_cudaMalloc(void **ptr, size_t size)
{
    if (VRK_UNLIKELY(!ptr || !is_routine())) {
        return vrk_allocate_with_care(ptr, size);
    }
    vrk_status status = vrk_malloc(ptr, size, VRK_STREAM_LEGACY);
    return status == VRK_OK ? CUDA_SUCCESS : fail_to_allocate(status);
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
    vrk_runtime_break_routine();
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
