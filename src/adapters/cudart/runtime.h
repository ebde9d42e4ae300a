/* Stands between a program and the CUDA runtime, and serves cudaMalloc from the cache.
 *
 * preload.c and wrap.c are the two ways in. All of it rests on the public API, so the process has
 * one allocator. The runtime's types are spelled as plain C, so that no toolkit is needed. */
#ifndef VRK_ADAPTERS_CUDART_RUNTIME_H
#define VRK_ADAPTERS_CUDART_RUNTIME_H

#include "base/attributes.h"

#include <stdatomic.h>
#include <vramkeep/vramkeep.h>

enum {
    CUDA_SUCCESS = 0,
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NO_DRIVER = 35,
    CUDA_NO_DEVICE = 100,
    CUDA_NOT_SUPPORTED = 801
};

/* The runtime's calls, as X(name, parameters, arguments). Each gives a cudaError_t. */
/* clang-format off */
#define VRK_SERVED_CALLS(X)                                                                        \
    X(cudaMalloc, (void **ptr, size_t size), (ptr, size))                                          \
    X(cudaMallocPitch, (void **ptr, size_t *pitch, size_t width, size_t height),                   \
      (ptr, pitch, width, height))                                                                 \
    X(cudaFree, (void *ptr), (ptr))                                                                \
    X(cudaFreeAsync, (void *ptr, vrk_stream stream), (ptr, stream))                                \
    X(cudaFreeAsync_ptsz, (void *ptr, vrk_stream stream), (ptr, stream))                           \
    X(cudaMemGetInfo, (size_t *free_bytes, size_t *total_bytes), (free_bytes, total_bytes))        \
    X(cudaGetLastError, (void), ())                                                                \
    X(cudaPeekAtLastError, (void), ())                                                             \
    X(cudaDeviceReset, (void), ())                                                                 \
    X(cudaDeviceEnablePeerAccess, (int peer, unsigned flags), (peer, flags))                       \
    X(cudaIpcGetMemHandle, (void *handle, void *ptr), (handle, ptr))                               \
    X(cudaStreamCreateWithFlags, (vrk_stream *stream, unsigned flags), (stream, flags))            \
    X(cudaStreamCreateWithPriority, (vrk_stream *stream, unsigned flags, int priority),            \
      (stream, flags, priority))                                                                   \
    X(cudaStreamBeginCapture, (vrk_stream stream, int mode), (stream, mode))                       \
    X(cudaStreamBeginCapture_ptsz, (vrk_stream stream, int mode), (stream, mode))                  \
    X(cudaStreamBeginCaptureToGraph, VRK_TO_GRAPH_PARAMETERS, VRK_TO_GRAPH_ARGUMENTS)              \
    X(cudaStreamBeginCaptureToGraph_ptsz, VRK_TO_GRAPH_PARAMETERS, VRK_TO_GRAPH_ARGUMENTS)         \
    X(cudaStreamEndCapture, (vrk_stream stream, void **graph), (stream, graph))                    \
    X(cudaStreamEndCapture_ptsz, (vrk_stream stream, void **graph), (stream, graph))

#define VRK_TO_GRAPH_PARAMETERS                                                                    \
    (vrk_stream stream, void *graph, const void *nodes, const void *edges, size_t count, int mode)
#define VRK_TO_GRAPH_ARGUMENTS (stream, graph, nodes, edges, count, mode)

/* Those that we only call. */
#define VRK_USED_CALLS(X)                                                                          \
    X(cudaGetDevice, (int *device), (device))                                                      \
    X(cudaSetDevice, (int device), (device))                                                       \
    X(cudaDeviceSynchronize, (void), ())                                                           \
    X(cudaEventCreateWithFlags, (void **event, unsigned flags), (event, flags))                    \
    X(cudaEventRecord, (void *event, vrk_stream stream), (event, stream))                          \
    X(cudaEventDestroy, (void *event), (event))                                                    \
    X(cudaStreamIsCapturing, (vrk_stream stream, int *status), (stream, status))
/* clang-format on */

/* vrk_serve_NAME is our version of a call. The way in defines vrk_real_NAME, the runtime's own. */
#define VRK_DECLARE_SERVED(name, parameters, arguments) int vrk_serve_##name parameters;
#define VRK_DECLARE_REAL(name, parameters, arguments) int vrk_real_##name parameters;
VRK_SERVED_CALLS(VRK_DECLARE_SERVED)
VRK_SERVED_CALLS(VRK_DECLARE_REAL)
VRK_USED_CALLS(VRK_DECLARE_REAL)

#define VRK_EXPORTED __attribute__((visibility("default")))

/* A program linked through wrap.c holds this text, by which the preload library knows it. */
#define VRK_WRAP_SIGNATURE "cudaMalloc is wrapped by vramkeep"

/* state.c */

typedef struct vrk_runtime_settings {
    bool free_waits;
    bool is_shareable;
    bool is_simulated;
} vrk_runtime_settings;

/* As they were when first asked for. */
const vrk_runtime_settings *vrk_runtime_settings_in_force(void);

/* Makes `error` the thread's last error, unless it is success, and gives it. */
int vrk_runtime_result(int error);
int vrk_runtime_status(vrk_status status);

/* What a real call gave. The simulated device needs no driver, so there its lack is no error. */
int vrk_runtime_forwarded(int error);

int vrk_runtime_current_device(int *device);

/* Prints a warning the first time that this line is reached. */
#define VRK_WARN_ONCE(...)                           \
    do {                                             \
        static atomic_flag given = ATOMIC_FLAG_INIT; \
        if (!atomic_flag_test_and_set(&given)) {     \
            vrk_runtime_warn(__VA_ARGS__);           \
        }                                            \
    } while (0)
VRK_PRINTF(1, 2) void vrk_runtime_warn(const char *format, ...);

/* memory.c */

bool vrk_runtime_has_served(void);

/* freeing.c */

/* Frees a live block of ours, so that any stream may use it next. */
int vrk_runtime_free(void *ptr);

/* Carries out the frees that a capture put off, if it has ended. */
void vrk_runtime_free_postponed(void);

/* From now on the free of a block of `owner` waits for `peer` too, until either is reset. */
void vrk_runtime_note_peer(int owner, int peer);
void vrk_runtime_forget_peers(int device);

/* From now on cudaFree waits, whatever the setting. `reason` completes "the program ...". */
void vrk_runtime_start_waiting(const char *reason);

#endif
