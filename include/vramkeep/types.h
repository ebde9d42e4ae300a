/* Types that the rest of the interface shares, and the calls that explain a status. */
#ifndef VRAMKEEP_TYPES_H
#define VRAMKEEP_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VRK_VERSION_MAJOR 0
#define VRK_VERSION_MINOR 2
#define VRK_VERSION_PATCH 0

#ifdef __cplusplus
#define VRK_API extern "C" __attribute__((visibility("default")))
#else
#define VRK_API __attribute__((visibility("default")))
#endif

/* The parameter is used only as an address, so fresh memory may be passed without a warning. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__) && !defined(__EDG__)
#define VRK_ADDRESS_ONLY(index) __attribute__((access(none, index)))
#else
#define VRK_ADDRESS_ONLY(index)
#endif

/* Name, value, and the nearest cudaError_t. */
#define VRK_STATUSES(X)                                                                  \
    X(VRK_OK, 0, 0)                                                                      \
    X(VRK_ERROR_OUT_OF_MEMORY, 1, 2)      /* on the device, or within a limit */         \
    X(VRK_ERROR_OUT_OF_HOST_MEMORY, 2, 2) /* for the library's own records */            \
    X(VRK_ERROR_INVALID_ARGUMENT, 3, 1)                                                  \
    X(VRK_ERROR_INVALID_POINTER, 4, 1) /* freed already, interior or foreign */          \
    X(VRK_ERROR_INVALID_DEVICE, 5, 101)                                                  \
    X(VRK_ERROR_INVALID_CONFIG, 6, 3)                                                    \
    X(VRK_ERROR_NO_DRIVER, 7, 35)                                                        \
    X(VRK_ERROR_DRIVER_TOO_OLD, 8, 35)                                                   \
    X(VRK_ERROR_NO_DEVICE, 9, 100)                                                       \
    X(VRK_ERROR_DRIVER, 10, 999)       /* any other refusal by the driver */             \
    X(VRK_ERROR_DEVICE_FAULT, 11, 719) /* a sticky error: only a new process cures it */ \
    X(VRK_ERROR_CAPTURE, 12, 900)      /* not possible during this graph capture */      \
    X(VRK_ERROR_CONTEXT_LOST, 13, 709)                                                   \
    X(VRK_ERROR_FORKED, 14, 3)                                                           \
    X(VRK_ERROR_SHUTTING_DOWN, 15, 4)                                                    \
    X(VRK_ERROR_NOT_SUPPORTED, 16, 801)                                                  \
    X(VRK_ERROR_IO, 17, 304)                                                             \
    X(VRK_ERROR_PAUSED, 18, 401) /* the pool must be resumed first */

typedef enum vrk_status {
#define VRK_ENUMERATE(name, value, cuda_error) name = (value),
    VRK_STATUSES(VRK_ENUMERATE)
#undef VRK_ENUMERATE
} vrk_status;

/* A cudaStream_t or CUstream. On the simulated device any value names a stream. */
typedef struct CUstream_st *vrk_stream;

#define VRK_STREAM_LEGACY ((vrk_stream)0x1)
#define VRK_STREAM_PER_THREAD ((vrk_stream)0x2)

/* With nvcc's --default-stream per-thread, stream 0 is the per-thread stream. The library cannot
 * see that flag, so macros in these headers translate the argument. */
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(__CUDA_API_PER_THREAD_DEFAULT_STREAM)
#define VRK_PER_THREAD_DEFAULT_STREAM 1
static inline vrk_stream vrk_caller_stream(vrk_stream stream)
{
    return stream ? stream : VRK_STREAM_PER_THREAD;
}
#endif

/* A private pool, from vrk_pool_open(). */
typedef uint64_t vrk_pool;
#define VRK_POOL_DEFAULT ((vrk_pool)0)

typedef enum vrk_memory_kind {
    VRK_MEMORY_DEVICE = 0,  /* as from cudaMalloc */
    VRK_MEMORY_PINNED = 1,  /* as from cudaHostAlloc, portable between devices */
    VRK_MEMORY_MANAGED = 2, /* as from cudaMallocManaged */
} vrk_memory_kind;

typedef enum vrk_format {
    VRK_FORMAT_TABLE = 0,
    VRK_FORMAT_JSON = 1,
} vrk_format;

/* The message of this thread's last failed call, or "". It is valid until another call fails. */
VRK_API const char *vrk_last_error(void);

VRK_API const char *vrk_status_name(vrk_status status);

/* The status as a cudaError_t value, for existing check macros. For VRK_ERROR_DEVICE_FAULT it is
 * the error that the driver reported. */
VRK_API int vrk_to_cuda_error(vrk_status status);

#endif
