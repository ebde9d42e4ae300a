/* cudaFree, for a program whose work we never see.
 *
 * A block's last user and its next may be on any two streams, so a plain vrk_free is never enough.
 * Either the host waits, or an event on the legacy stream puts all later work on blocking streams
 * after all earlier work on them. */
#include "adapters/cudart/runtime.h"
#include "base/cancel.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <vramkeep/adapters.h>

enum {
    EVENT_DISABLE_TIMING = 2,
    DEVICE_BITS = 64
};

typedef struct postponed_free {
    struct postponed_free *next;
    void *ptr;
} postponed_free;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static postponed_free *postponed[DEVICE_BITS]; /* under the mutex */
static _Atomic(const char *) reason_to_wait;
static atomic_uint_fast64_t unwaited_devices; /* where a freed block may still be in use */
static atomic_uint frees_skipping_wait;       /* that may be using the legacy stream right now */
static atomic_uint_fast64_t peers_of[DEVICE_BITS]; /* the devices that can reach each one */

/* Reasons for which a free may be more than vrk_free_sync(). */
enum {
    MAY_SKIP_WAIT = 1, /* until the settings have been read */
    HAS_HAD_PEERS = 2,
    HAS_POSTPONED = 4 /* it changes under the mutex */
};
static atomic_uint cares = MAY_SKIP_WAIT;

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
    VRK_NO_CANCEL;
    pthread_mutex_lock(&mutex);
    if (!reason_to_wait) {
        reason_to_wait = reason;
        while (frees_skipping_wait > 0) {
            sched_yield(); /* their events would spoil the capture that may be next */
        }
        synchronize_devices(unwaited_devices);
    }
    pthread_mutex_unlock(&mutex);
}

void vrk_runtime_note_peer(int owner, int peer)
{
    cares |= HAS_HAD_PEERS;
    peers_of[owner] |= (uint64_t)1 << peer;
}

void vrk_runtime_forget_peers(int device)
{
    peers_of[device] = 0;
    for (int owner = 0; owner < DEVICE_BITS; owner++) {
        peers_of[owner] &= ~((uint64_t)1 << device);
    }
}

/* A peer's kernels may be using the block, and vrk_free_sync waits only for the contexts that it
 * has been told of. */
static vrk_status declare_peers(void *ptr)
{
    vrk_pointer_info info = {.struct_size = sizeof info};
    int current;
    if (!reason_to_wait || vrk_get_pointer_info(ptr, &info) != VRK_OK || !peers_of[info.device] ||
        vrk_real_cudaGetDevice(&current)) {
        return VRK_OK;
    }
    vrk_status status = VRK_OK;
    for (int peer = 0; peer < DEVICE_BITS && status == VRK_OK; peer++) {
        if (peers_of[info.device] >> peer & 1 && !vrk_real_cudaSetDevice(peer)) {
            status = vrk_record_stream(ptr, VRK_STREAM_LEGACY);
        }
    }
    vrk_real_cudaSetDevice(current);
    return status;
}

/* The prefix keeps a function that frees out of recorded stacks. */
static vrk_status vrk_wait_and_free(void *ptr)
{
    vrk_status status = declare_peers(ptr);
    return status == VRK_OK || status == VRK_ERROR_SHUTTING_DOWN ? vrk_free_sync(ptr) : status;
}

static bool may_skip_wait(const vrk_pointer_info *info)
{
    int device;
    if (info->kind != VRK_MEMORY_DEVICE || vrk_runtime_current_device(&device) ||
        device != info->device) {
        return false;
    }
    /* The bit is set first, so that either this sees the reason or its giver sees the bit. */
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
    VRK_NO_CANCEL;
    void *event;
    int error = vrk_real_cudaEventCreateWithFlags(&event, EVENT_DISABLE_TIMING);
    if (!error) {
        error = vrk_real_cudaEventRecord(event, VRK_STREAM_LEGACY);
        vrk_real_cudaEventDestroy(event);
    }
    return vrk_runtime_forwarded(error);
}

static int device_of(const void *ptr)
{
    vrk_pointer_info info = {.struct_size = sizeof info};
    return vrk_get_pointer_info(ptr, &info) == VRK_OK ? info.device : 0;
}

static bool is_postponed(const void *ptr)
{
    if (!(cares & HAS_POSTPONED)) {
        return false;
    }
    pthread_mutex_lock(&mutex);
    const postponed_free *entry = postponed[device_of(ptr)];
    while (entry && entry->ptr != ptr) {
        entry = entry->next;
    }
    pthread_mutex_unlock(&mutex);
    return entry != NULL;
}

/* The runtime allows cudaFree beside some captures, and a wait would spoil them. */
static int postpone(void *ptr)
{
    int device = device_of(ptr);
    postponed_free *entry = malloc(sizeof *entry);
    if (!entry) {
        return vrk_runtime_result(CUDA_OUT_OF_MEMORY);
    }
    pthread_mutex_lock(&mutex);
    *entry = (postponed_free){postponed[device], ptr};
    postponed[device] = entry;
    cares |= HAS_POSTPONED;
    pthread_mutex_unlock(&mutex);
    vrk_runtime_break_routine();
    return CUDA_SUCCESS;
}

bool vrk_runtime_free_postponed(void)
{
    if (!(cares & HAS_POSTPONED)) {
        return true;
    }
    VRK_NO_CANCEL;
    bool is_all = true;
    pthread_mutex_lock(&mutex);
    for (int device = 0; device < DEVICE_BITS; device++) {
        postponed_free *entry;
        while ((entry = postponed[device]) && vrk_wait_and_free(entry->ptr) != VRK_ERROR_CAPTURE) {
            postponed[device] = entry->next;
            free(entry);
        }
        is_all &= !entry;
    }
    if (is_all) {
        cares &= ~(unsigned)HAS_POSTPONED;
    }
    pthread_mutex_unlock(&mutex);
    return is_all;
}

VRK_NOINLINE static int after_waiting(void *ptr, vrk_status status)
{
    if (status == VRK_ERROR_INVALID_POINTER) {
        VRK_WARN_ONCE("cudaFree failed: %s", vrk_last_error());
    }
    return status == VRK_ERROR_CAPTURE ? postpone(ptr) : vrk_runtime_status(status);
}

VRK_NOINLINE static int vrk_free_with_care(void *ptr)
{
    vrk_pointer_info info = {.struct_size = sizeof info};
    vrk_runtime_free_postponed();
    if (is_postponed(ptr)) {
        return vrk_runtime_result(CUDA_INVALID_VALUE);
    }
    if (vrk_runtime_settings_in_force()->free_waits) {
        cares &= ~(unsigned)MAY_SKIP_WAIT;
    } else if (vrk_get_pointer_info(ptr, &info) == VRK_OK) {
        frees_skipping_wait++;
        bool skips = may_skip_wait(&info);
        int error = skips ? order_blocking_streams() : CUDA_SUCCESS;
        frees_skipping_wait--;
        if (skips) {
            return error ? error : vrk_runtime_status(vrk_free(ptr));
        }
    }
    return after_waiting(ptr, vrk_wait_and_free(ptr));
}

/* Frees a live block of ours, so that any stream may use it next. */
VRK_INLINE int free_ours(void *ptr)
{
    if (VRK_UNLIKELY(cares)) {
        return vrk_free_with_care(ptr);
    }
    vrk_status status = vrk_free_sync(ptr);
    return status == VRK_OK ? CUDA_SUCCESS : after_waiting(ptr, status);
}

bool vrk_runtime_is_foreign(const void *ptr)
{
    return !ptr || (!vrk_owns(ptr) && !vrk_is_reserved(ptr));
}

VRK_NOINLINE static int free_foreign(void *ptr)
{
    int error = vrk_real_cudaFree(ptr);
    if (error && !vrk_runtime_forwarded(error)) {
        return ptr ? vrk_runtime_result(CUDA_INVALID_VALUE) : CUDA_SUCCESS;
    }
    return error;
}

int vrk_serve_cudaFree(void *ptr)
{
    return vrk_runtime_is_foreign(ptr) ? free_foreign(ptr) : free_ours(ptr);
}

/* cudaFreeAsync accepts cudaMalloc's memory. Its next user may be on any stream, so the order of
 * this one stream is not enough. */
#define SERVE_FREE(name, parameters, arguments)                                \
    int vrk_serve_##name parameters                                            \
    {                                                                          \
        return vrk_runtime_is_foreign((void *)ptr) ? vrk_real_##name arguments \
                                                   : free_ours((void *)ptr);   \
    }
VRK_TWINS(SERVE_FREE, cudaFreeAsync, (void *ptr, vrk_stream stream), (ptr, stream))

/* So does the driver, which would free the whole segment. */
VRK_TWINS(SERVE_FREE, cuMemFreeAsync, (vrk_cuda_address ptr, vrk_stream stream), (ptr, stream))
SERVE_FREE(cuMemFree_v2, (vrk_cuda_address ptr), (ptr))
