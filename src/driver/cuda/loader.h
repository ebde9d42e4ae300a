/* libcuda.so.1, opened at run time. */
#ifndef VRK_DRIVER_CUDA_LOADER_H
#define VRK_DRIVER_CUDA_LOADER_H

#include "base/error.h"

#include <cuda.h>
#include <cudaTypedefs.h>

/* Each call with the version of its signature. Asking for any other version, be it the header's
 * or the driver's, can give a function with different parameters. */
#define VRK_CUDA_CALLS(X)                     \
    X(Init, 2000)                             \
    X(GetErrorName, 6000)                     \
    X(DeviceGetCount, 2000)                   \
    X(DeviceGetName, 2000)                    \
    X(DeviceGetUuid, 11040)                   \
    X(DeviceTotalMem, 3020)                   \
    X(DeviceGetAttribute, 2000)               \
    X(DeviceCanAccessPeer, 4000)              \
    X(DevicePrimaryCtxGetState, 7000)         \
    X(DevicePrimaryCtxRetain, 7000)           \
    X(DevicePrimaryCtxRelease, 11000)         \
    X(CtxGetCurrent, 4000)                    \
    X(CtxPushCurrent, 4000)                   \
    X(CtxPopCurrent, 4000)                    \
    X(CtxGetDevice, 2000)                     \
    X(CtxGetId, 12000)                        \
    X(CtxSynchronize, 2000)                   \
    X(CtxEnablePeerAccess, 4000)              \
    X(MemGetInfo, 3020)                       \
    X(MemAlloc, 3020)                         \
    X(MemAllocManaged, 6000)                  \
    X(MemFree, 3020)                          \
    X(MemHostAlloc, 2020)                     \
    X(MemFreeHost, 2000)                      \
    X(MemGetAllocationGranularity, 10020)     \
    X(MemAddressReserve, 10020)               \
    X(MemAddressFree, 10020)                  \
    X(MemCreate, 10020)                       \
    X(MemRelease, 10020)                      \
    X(MemMap, 10020)                          \
    X(MemUnmap, 10020)                        \
    X(MemSetAccess, 10020)                    \
    X(MemExportToShareableHandle, 10020)      \
    X(MemImportFromShareableHandle, 10020)    \
    X(MemcpyDtoHAsync, 3020)                  \
    X(MemcpyHtoDAsync, 3020)                  \
    X(MemsetD8Async, 3020)                    \
    X(MemcpyDtoH, 3020)                       \
    X(StreamSynchronize, 2000)                \
    X(StreamCreate, 2000)                     \
    X(StreamDestroy, 4000)                    \
    X(StreamGetCtx, 9020)                     \
    X(StreamGetId, 12000)                     \
    X(StreamIsCapturing, 10000)               \
    X(StreamGetCaptureInfo, 11030)            \
    X(StreamUpdateCaptureDependencies, 11030) \
    X(StreamWaitEvent, 3020)                  \
    X(ThreadExchangeStreamCaptureMode, 10010) \
    X(EventCreate, 2000)                      \
    X(EventDestroy, 4000)                     \
    X(EventRecord, 2000)                      \
    X(EventQuery, 2000)                       \
    X(EventSynchronize, 2000)                 \
    X(UserObjectCreate, 11030)                \
    X(UserObjectRelease, 11030)               \
    X(GraphRetainUserObject, 11030)

#if CUDA_VERSION < 12040
typedef struct CUgreenCtx_st *CUgreenCtx;
typedef CUresult (*PFN_cuCtxFromGreenCtx_v12040)(CUcontext *, CUgreenCtx);
#endif
#if CUDA_VERSION < 12050
typedef CUresult (*PFN_cuCtxRecordEvent_v12050)(CUcontext, CUevent);
typedef CUresult (*PFN_cuStreamGetCtx_v12050)(CUstream, CUcontext *, CUgreenCtx *);
#endif

/* These are NULL on a driver that is too old for them. */
#define VRK_CUDA_OPTIONAL_CALLS(X) \
    X(CtxFromGreenCtx, 12040)      \
    X(CtxRecordEvent, 12050)       \
    X(StreamGetCtx, 12050)

/* The names lack their "cu", since cuda.h renames many of them with macros. */
#define VRK_CUDA_DECLARE(name, version) PFN_cu##name##_v##version name;
#define VRK_CUDA_DECLARE_OPTIONAL(name, version) PFN_cu##name##_v##version name##_v##version;

typedef struct vrk_cuda_library {
    VRK_CUDA_CALLS(VRK_CUDA_DECLARE)
    VRK_CUDA_OPTIONAL_CALLS(VRK_CUDA_DECLARE_OPTIONAL)
    PFN_cuGetProcAddress_v12000 GetProcAddress;
    int version; /* 1000 * major + 10 * minor */
    int device_count;
} vrk_cuda_library;

/* Loads and starts the driver. A failure tells no driver, an old driver and no GPU apart. */
vrk_status vrk_cuda_load(vrk_cuda_library *cu);

/* Looks up one more call. `function` points to a function pointer. */
vrk_status vrk_cuda_find(const vrk_cuda_library *cu, const char *name, int version, void *function);

/* Such as "CUDA_ERROR_INVALID_VALUE". */
const char *vrk_cuda_error_name(const vrk_cuda_library *cu, CUresult result);

#endif
