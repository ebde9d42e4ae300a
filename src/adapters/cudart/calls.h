/* The calls of the runtime and the driver that we stand in for, as X(name, parameters, arguments).
 * Each gives an error code. The build reads the runtime's names from this file.
 *
 * The types are spelled as plain C, so that no toolkit is needed. tests/adapters/signatures.c
 * holds them against the toolkit's headers. */
#ifndef VRK_ADAPTERS_CUDART_CALLS_H
#define VRK_ADAPTERS_CUDART_CALLS_H

#include <vramkeep/types.h>

/* clang-format off */

/* A call, and its form for programs that are compiled for per-thread streams. */
#define VRK_TWINS(X, name, parameters, arguments)                                                  \
    X(name, parameters, arguments) X(name##_ptsz, parameters, arguments)

typedef struct vrk_cuda_extent {
    size_t width, height, depth;
} vrk_cuda_extent;

typedef unsigned long long vrk_cuda_flags;
typedef unsigned long long vrk_cuda_address;

/* Calls that are only passed on, and tried again if they run short of memory. One that fails so
 * must have done nothing. The runtime's kernel launches are left out: a process may have two
 * runtimes, and a kernel is known only to its own. */
#define VRK_RUNTIME_ALLOCATING_CALLS(X)                                                            \
    X(cudaMalloc3D, (void *pitched, vrk_cuda_extent extent), (pitched, extent))                    \
    X(cudaMallocArray, (void *array, const void *format, size_t width, size_t height,              \
      unsigned flags), (array, format, width, height, flags))                                      \
    X(cudaMalloc3DArray, (void *array, const void *format, vrk_cuda_extent extent,                 \
      unsigned flags), (array, format, extent, flags))                                             \
    X(cudaMallocMipmappedArray, (void *array, const void *format, vrk_cuda_extent extent,          \
      unsigned levels, unsigned flags), (array, format, extent, levels, flags))                    \
    X(cudaMallocManaged, (void **ptr, size_t size, unsigned flags), (ptr, size, flags))            \
    X(cudaMallocHost, (void **ptr, size_t size), (ptr, size))                                      \
    X(cudaHostAlloc, (void **ptr, size_t size, unsigned flags), (ptr, size, flags))                \
    X(cudaHostRegister, (void *ptr, size_t size, unsigned flags), (ptr, size, flags))              \
    VRK_TWINS(X, cudaMallocAsync, (void **ptr, size_t size, vrk_stream stream),                    \
      (ptr, size, stream))                                                                         \
    VRK_TWINS(X, cudaMallocFromPoolAsync, (void **ptr, size_t size, void *pool,                    \
      vrk_stream stream), (ptr, size, pool, stream))                                               \
    X(cudaDeviceSetLimit, (int limit, size_t value), (limit, value))                               \
    X(cudaStreamCreate, (vrk_stream *stream), (stream))                                            \
    /* This is CUDA 11's form. Later ones have flags in third place, and no more. */               \
    X(cudaGraphInstantiate, (void *exec, void *graph, void *node, char *log, size_t log_size),     \
      (exec, graph, node, log, log_size))                                                          \
    X(cudaGraphInstantiateWithFlags, (void *exec, void *graph, vrk_cuda_flags flags),              \
      (exec, graph, flags))                                                                        \
    VRK_TWINS(X, cudaGraphInstantiateWithParams, (void *exec, void *graph, void *params),          \
      (exec, graph, params))                                                                       \
    VRK_TWINS(X, cudaGraphUpload, (void *exec, vrk_stream stream), (exec, stream))                 \
    VRK_TWINS(X, cudaGraphLaunch, (void *exec, vrk_stream stream), (exec, stream))                 \
    X(cudaLibraryLoadData, VRK_LIBRARY_PARAMETERS, VRK_LIBRARY_ARGUMENTS)                          \
    X(cudaLibraryLoadFromFile, VRK_LIBRARY_PARAMETERS, VRK_LIBRARY_ARGUMENTS)

/* A launch may have to load its kernel, or make room for the kernel's stack. */
#define VRK_DRIVER_ALLOCATING_CALLS(X)                                                             \
    X(cuMemAlloc_v2, (vrk_cuda_address *ptr, size_t size), (ptr, size))                            \
    X(cuMemAllocPitch_v2, (vrk_cuda_address *ptr, size_t *pitch, size_t width, size_t height,      \
      unsigned element), (ptr, pitch, width, height, element))                                     \
    X(cuMemAllocManaged, (vrk_cuda_address *ptr, size_t size, unsigned flags), (ptr, size, flags)) \
    X(cuMemAllocHost_v2, (void **ptr, size_t size), (ptr, size))                                   \
    X(cuMemHostAlloc, (void **ptr, size_t size, unsigned flags), (ptr, size, flags))               \
    X(cuMemHostRegister_v2, (void *ptr, size_t size, unsigned flags), (ptr, size, flags))          \
    VRK_TWINS(X, cuMemAllocAsync, (vrk_cuda_address *ptr, size_t size, vrk_stream stream),         \
      (ptr, size, stream))                                                                         \
    VRK_TWINS(X, cuMemAllocFromPoolAsync, (vrk_cuda_address *ptr, size_t size, void *pool,         \
      vrk_stream stream), (ptr, size, pool, stream))                                               \
    X(cuMemCreate, (void *handle, size_t size, const void *properties, vrk_cuda_flags flags),      \
      (handle, size, properties, flags))                                                           \
    X(cuMemMap, (vrk_cuda_address ptr, size_t size, size_t offset, unsigned long long handle,      \
      vrk_cuda_flags flags), (ptr, size, offset, handle, flags))                                   \
    X(cuMemSetAccess, (vrk_cuda_address ptr, size_t size, const void *rights, size_t count),       \
      (ptr, size, rights, count))                                                                  \
    X(cuArrayCreate_v2, (void *array, const void *shape), (array, shape))                          \
    X(cuArray3DCreate_v2, (void *array, const void *shape), (array, shape))                        \
    X(cuMipmappedArrayCreate, (void *array, const void *shape, unsigned levels),                   \
      (array, shape, levels))                                                                      \
    X(cuDevicePrimaryCtxRetain, (void *context, int device), (context, device))                    \
    X(cuCtxCreate_v2, (void *context, unsigned flags, int device), (context, flags, device))       \
    X(cuCtxCreate_v3, (void *context, void *params, int count, unsigned flags, int device),        \
      (context, params, count, flags, device))                                                     \
    X(cuCtxCreate_v4, (void *context, void *params, unsigned flags, int device),                   \
      (context, params, flags, device))                                                            \
    X(cuGreenCtxCreate, (void *context, void *resources, int device, unsigned flags),              \
      (context, resources, device, flags))                                                         \
    X(cuCtxSetLimit, (int limit, size_t value), (limit, value))                                    \
    X(cuModuleLoad, (void *module, const char *path), (module, path))                              \
    X(cuModuleLoadData, (void *module, const void *image), (module, image))                        \
    X(cuModuleLoadDataEx, (void *module, const void *image, unsigned count, void *options,         \
      void **values), (module, image, count, options, values))                                     \
    X(cuModuleLoadFatBinary, (void *module, const void *image), (module, image))                   \
    X(cuModuleGetFunction, (void *function, void *module, const char *name),                       \
      (function, module, name))                                                                    \
    X(cuLibraryLoadData, VRK_LIBRARY_PARAMETERS, VRK_LIBRARY_ARGUMENTS)                            \
    X(cuLibraryLoadFromFile, VRK_LIBRARY_PARAMETERS, VRK_LIBRARY_ARGUMENTS)                        \
    X(cuLibraryGetModule, (void *module, void *library), (module, library))                        \
    X(cuKernelGetFunction, (void *function, void *kernel), (function, kernel))                     \
    X(cuFuncLoad, (void *function), (function))                                                    \
    X(cuGraphInstantiateWithFlags, (void *exec, void *graph, vrk_cuda_flags flags),                \
      (exec, graph, flags))                                                                        \
    VRK_TWINS(X, cuGraphInstantiateWithParams, (void *exec, void *graph, void *params),            \
      (exec, graph, params))                                                                       \
    VRK_TWINS(X, cuGraphUpload, (void *exec, vrk_stream stream), (exec, stream))                   \
    VRK_TWINS(X, cuGraphLaunch, (void *exec, vrk_stream stream), (exec, stream))                   \
    VRK_TWINS(X, cuLaunchKernel, (VRK_LAUNCH_PARAMETERS, void **extra),                            \
      (VRK_LAUNCH_ARGUMENTS, extra))                                                               \
    VRK_TWINS(X, cuLaunchCooperativeKernel, (VRK_LAUNCH_PARAMETERS), (VRK_LAUNCH_ARGUMENTS))       \
    VRK_TWINS(X, cuLaunchKernelEx, (const void *launch, void *function, void **params,             \
      void **extra), (launch, function, params, extra))

/* Calls that begin a capture. */
#define VRK_RUNTIME_BEGINNINGS(TWINS, X)                                                           \
    TWINS(X, cudaStreamBeginCapture, (vrk_stream stream, int mode), (stream, mode))                \
    TWINS(X, cudaStreamBeginCaptureToGraph, VRK_TO_GRAPH_PARAMETERS, VRK_TO_GRAPH_ARGUMENTS)
#define VRK_DRIVER_BEGINNINGS(TWINS, X)                                                            \
    TWINS(X, cuStreamBeginCapture_v2, (vrk_stream stream, int mode), (stream, mode))               \
    TWINS(X, cuStreamBeginCaptureToGraph, VRK_TO_GRAPH_PARAMETERS, VRK_TO_GRAPH_ARGUMENTS)

/* All that we stand in for. */
#define VRK_RUNTIME_CALLS(X)                                                                       \
    VRK_RUNTIME_ALLOCATING_CALLS(X)                                                                \
    VRK_RUNTIME_BEGINNINGS(VRK_TWINS, X)                                                           \
    X(cudaMalloc, (void **ptr, size_t size), (ptr, size))                                          \
    X(cudaMallocPitch, (void **ptr, size_t *pitch, size_t width, size_t height),                   \
      (ptr, pitch, width, height))                                                                 \
    X(cudaFree, (void *ptr), (ptr))                                                                \
    VRK_TWINS(X, cudaFreeAsync, (void *ptr, vrk_stream stream), (ptr, stream))                     \
    X(cudaMemGetInfo, (size_t *free_bytes, size_t *total_bytes), (free_bytes, total_bytes))        \
    X(cudaGetLastError, (void), ())                                                                \
    X(cudaPeekAtLastError, (void), ())                                                             \
    X(cudaDeviceReset, (void), ())                                                                 \
    X(cudaDeviceEnablePeerAccess, (int peer, unsigned flags), (peer, flags))                       \
    X(cudaIpcGetMemHandle, (void *handle, void *ptr), (handle, ptr))                               \
    VRK_TWINS(X, cudaStreamAttachMemAsync, (vrk_stream stream, void *ptr, size_t size,             \
      unsigned flags), (stream, ptr, size, flags))                                                 \
    X(cudaStreamCreateWithFlags, (vrk_stream *stream, unsigned flags), (stream, flags))            \
    X(cudaStreamCreateWithPriority, (vrk_stream *stream, unsigned flags, int priority),            \
      (stream, flags, priority))                                                                   \
    VRK_TWINS(X, cudaStreamWaitEvent, (vrk_stream stream, void *event, unsigned flags),            \
      (stream, event, flags))                                                                      \
    VRK_TWINS(X, cudaStreamEndCapture, (vrk_stream stream, void *graph), (stream, graph))          \
    VRK_TWINS(X, cudaGetDriverEntryPoint, (const char *name, void **function,                      \
      vrk_cuda_flags flags, void *found), (name, function, flags, found))                          \
    VRK_TWINS(X, cudaGetDriverEntryPointByVersion, (const char *name, void **function,             \
      unsigned version, vrk_cuda_flags flags, void *found), (name, function, version, flags, found))

#define VRK_DRIVER_CALLS(X)                                                                        \
    VRK_DRIVER_ALLOCATING_CALLS(X)                                                                 \
    VRK_DRIVER_BEGINNINGS(VRK_TWINS, X)                                                            \
    X(cuMemFree_v2, (vrk_cuda_address ptr), (ptr))                                                 \
    VRK_TWINS(X, cuMemFreeAsync, (vrk_cuda_address ptr, vrk_stream stream), (ptr, stream))         \
    X(cuMemGetInfo_v2, (size_t *free_bytes, size_t *total_bytes), (free_bytes, total_bytes))       \
    VRK_TWINS(X, cuStreamAttachMemAsync, (vrk_stream stream, vrk_cuda_address ptr, size_t size,    \
      unsigned flags), (stream, ptr, size, flags))                                                 \
    X(cuStreamCreate, (vrk_stream *stream, unsigned flags), (stream, flags))                       \
    X(cuStreamCreateWithPriority, (vrk_stream *stream, unsigned flags, int priority),              \
      (stream, flags, priority))                                                                   \
    VRK_TWINS(X, cuStreamWaitEvent, (vrk_stream stream, void *event, unsigned flags),              \
      (stream, event, flags))                                                                      \
    VRK_TWINS(X, cuStreamEndCapture, (vrk_stream stream, void *graph), (stream, graph))            \
    X(cuGetProcAddress, (const char *name, void **function, int version, vrk_cuda_flags flags),    \
      (name, function, version, flags))                                                            \
    X(cuGetProcAddress_v2, (const char *name, void **function, int version, vrk_cuda_flags flags,  \
      void *found), (name, function, version, flags, found))

#define VRK_TO_GRAPH_PARAMETERS                                                                    \
    (vrk_stream stream, void *graph, const void *nodes, const void *edges, size_t count, int mode)
#define VRK_TO_GRAPH_ARGUMENTS (stream, graph, nodes, edges, count, mode)
#define VRK_LIBRARY_PARAMETERS                                                                     \
    (void *library, const void *code, void *jit_options, void **jit_values, unsigned jit_count,    \
     void *options, void **values, unsigned count)
#define VRK_LIBRARY_ARGUMENTS                                                                      \
    (library, code, jit_options, jit_values, jit_count, options, values, count)
#define VRK_LAUNCH_PARAMETERS                                                                      \
    void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,           \
    unsigned block_y, unsigned block_z, unsigned shared, vrk_stream stream, void **params
#define VRK_LAUNCH_ARGUMENTS                                                                       \
    function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, params

/* Those that we only call. */
#define VRK_USED_RUNTIME_CALLS(X)                                                                  \
    X(cudaGetDevice, (int *device), (device))                                                      \
    X(cudaSetDevice, (int device), (device))                                                       \
    X(cudaDeviceSynchronize, (void), ())                                                           \
    X(cudaEventCreateWithFlags, (void *event, unsigned flags), (event, flags))                     \
    X(cudaEventRecord, (void *event, vrk_stream stream), (event, stream))                          \
    X(cudaEventDestroy, (void *event), (event))                                                    \
    X(cudaThreadExchangeStreamCaptureMode, (void *mode), (mode))

#define VRK_USED_DRIVER_CALLS(X)                                                                   \
    X(cuCtxGetDevice, (int *device), (device))                                                     \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device), (value, attribute, device))   \
    X(cuStreamIsCapturing, (vrk_stream stream, void *status), (stream, status))
/* clang-format on */

#endif
