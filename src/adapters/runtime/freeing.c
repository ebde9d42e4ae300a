/* cudaFree, for a program whose work we never see.
 *
 * A block's last user and its next may be on any two streams, so a plain vrk_free is never enough.
 * Either the host waits, or an event on the legacy stream puts all later work on blocking streams
 * after all earlier work on them. */
#include "adapters/runtime/runtime.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    EVENT_DISABLE_TIMING = 2,
    DEVICE_BITS = 64
};

typedef struct postponed_free {
    struct postponed_free *next;
    void *ptr;
} postponed_free;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(postponed_free *) postponed; /* changed under the mutex */
static _Atomic(const char *) reason_to_wait;
static atomic_uint_fast64_t unwaited_devices; /* where a freed block may still be in use */

static void synchronize_devices(uint64_t devices)
{
    int current;
    if (!devices || vrk_real_cudaGetDevice(&current)) {
        return;
    }
    for (int device = 0; device < DEVICE_BITS; device++) {
        if (!(devices >> device & 1)) {
            continue;
        }
        if (device == current) {
            vrk_real_cudaDeviceSynchronize();
        } else if (!vrk_real_cudaSetDevice(device)) {
            vrk_real_cudaDeviceSynchronize();
            vrk_real_cudaSetDevice(current);
        }
    }
}

void vrk_runtime_start_waiting(const char *reason)
{
    pthread_mutex_lock(&mutex);
    if (!reason_to_wait) {
        reason_to_wait = reason;
        synchronize_devices(unwaited_devices);
    }
    pthread_mutex_unlock(&mutex);
}

static bool may_skip_wait(const vrk_pointer_info *info)
{
    int device;
    if (info->kind != VRK_MEMORY_DEVICE || vrk_runtime_current_device(&device) ||
        device != info->device) {
        return false;
    }
    /* The mark comes first, so that either this sees the reason or its giver sees the mark. */
    unwaited_devices |= (uint64_t)1 << device;
    const char *reason = reason_to_wait;
    if (reason) {
        VRK_WARN_ONCE("cudaFree waits in spite of cuda_free_waits:False, since the program %s",
                      reason);
    }
    return !reason;
}

static int order_blocking_streams(void)
{
    void *event;
    int error = vrk_real_cudaEventCreateWithFlags(&event, EVENT_DISABLE_TIMING);
    if (!error) {
        error = vrk_real_cudaEventRecord(event, VRK_STREAM_LEGACY);
        vrk_real_cudaEventDestroy(event);
    }
    return vrk_runtime_forwarded(error);
}

static bool is_postponed(const void *ptr)
{
    if (!postponed) {
        return false;
    }
    pthread_mutex_lock(&mutex);
    const postponed_free *entry = postponed;
    while (entry && entry->ptr != ptr) {
        entry = entry->next;
    }
    pthread_mutex_unlock(&mutex);
    return entry != NULL;
}

/* The runtime allows cudaFree beside some captures, and a wait would spoil them. */
static int postpone(void *ptr)
{
    postponed_free *entry = malloc(sizeof *entry);
    if (!entry) {
        return vrk_runtime_result(CUDA_OUT_OF_MEMORY);
    }
    pthread_mutex_lock(&mutex);
    *entry = (postponed_free){postponed, ptr};
    postponed = entry;
    pthread_mutex_unlock(&mutex);
    return CUDA_SUCCESS;
}

void vrk_runtime_free_postponed(void)
{
    if (!postponed) {
        return;
    }
    pthread_mutex_lock(&mutex);
    for (postponed_free *entry; (entry = postponed); free(entry)) {
        if (vrk_free_sync(entry->ptr) == VRK_ERROR_CAPTURE) {
            break;
        }
        postponed = entry->next;
    }
    pthread_mutex_unlock(&mutex);
}

int vrk_runtime_free(void *ptr)
{
    vrk_pointer_info info = {.struct_size = sizeof info};
    vrk_runtime_free_postponed();
    if (is_postponed(ptr)) {
        return vrk_runtime_result(CUDA_INVALID_VALUE);
    }
    if (!vrk_runtime_settings_in_force()->free_waits &&
        vrk_get_pointer_info(ptr, &info) == VRK_OK && may_skip_wait(&info)) {
        int error = order_blocking_streams();
        return error ? error : vrk_runtime_status(vrk_free(ptr));
    }
    vrk_status status = vrk_free_sync(ptr);
    if (status == VRK_ERROR_INVALID_POINTER) {
        VRK_WARN_ONCE("cudaFree failed: %s", vrk_last_error());
    }
    return status == VRK_ERROR_CAPTURE ? postpone(ptr) : vrk_runtime_status(status);
}
