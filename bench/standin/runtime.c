/* The stand-in as libcudart.so.12 and libcudart.so.13: what the peers link to. */
#include "standin/standin.h"

#include <driver_types.h>
#include <string.h>

/* A function may leave out its last parameters, so none of these matches the toolkit's header. */
#define CALL(name, ...)                   \
    STANDIN_EXPORT int name(__VA_ARGS__); \
    int name(__VA_ARGS__)

#define GIVES(name, result) \
    CALL(name, void)        \
    {                       \
        return result;      \
    }

#define SUCCEEDS(name, kind) GIVES(name, STANDIN_CHARGE(kind))
#define REFUSES(name) GIVES(name, STANDIN_NOT_SUPPORTED)

#define ANSWERS(name, type, value)              \
    CALL(name, type *answer)                    \
    {                                           \
        return STANDIN_ANSWER(answer, (value)); \
    }

SUCCEEDS(cudaDeviceSynchronize, SYNCHRONIZE)
SUCCEEDS(cudaEventSynchronize, SYNCHRONIZE)
SUCCEEDS(cudaStreamSynchronize, SYNCHRONIZE)
GIVES(cudaEventQuery, standin_query_event())
GIVES(cudaStreamQuery, standin_query_event())
SUCCEEDS(cudaEventDestroy, EVENT_LIFE)
SUCCEEDS(cudaEventRecord, EVENT_RECORD)
SUCCEEDS(cudaFreeAsync, ASYNC)
SUCCEEDS(cudaGetLastError, CHEAP_QUERY)
SUCCEEDS(cudaMemPoolSetAttribute, CHEAP_QUERY)
SUCCEEDS(cudaPeekAtLastError, CHEAP_QUERY)
SUCCEEDS(cudaStreamWaitEvent, EVENT_RECORD)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode, CHEAP_QUERY)

/* PyTorch binds these when it is loaded, and calls none of them here. */
REFUSES(cudaDeviceEnablePeerAccess)
REFUSES(cudaEventElapsedTime)
REFUSES(cudaGetDriverEntryPoint)
REFUSES(cudaGraphNodeGetDependencies)
REFUSES(cudaIpcCloseMemHandle)
REFUSES(cudaIpcGetMemHandle)
REFUSES(cudaIpcOpenMemHandle)
REFUSES(cudaMemPoolGetAttribute)
REFUSES(cudaMemPoolSetAccess)
REFUSES(cudaMemPoolTrimTo)
REFUSES(cudaMemcpy)
REFUSES(cudaMemcpyAsync)
REFUSES(cudaMemcpyPeerAsync)
REFUSES(cudaStreamCreateWithPriority)
REFUSES(cudaStreamGetCaptureInfo_v2)

ANSWERS(cudaDriverGetVersion, int, STANDIN_VERSION)
ANSWERS(cudaGetDevice, int, standin_device)
ANSWERS(cudaGetDeviceCount, int, STANDIN_DEVICES)
ANSWERS(cudaDeviceGetDefaultMemPool, uintptr_t, standin_new_handle())

CALL(cudaEventCreateWithFlags, uintptr_t *event)
{
    return STANDIN_ANSWER_AS(EVENT_LIFE, event, standin_new_handle());
}

CALL(cudaSetDevice, int device)
{
    return STANDIN_ANSWER(&standin_device, device);
}

CALL(cudaDeviceGetStreamPriorityRange, int *least, int *greatest)
{
    *least = 0;
    return STANDIN_ANSWER(greatest, -5);
}

CALL(cudaMalloc, uintptr_t *address, size_t size)
{
    return standin_allocate(STANDIN_ALLOCATE, address, size);
}

/* Only its price is modelled, and not its pool. */
CALL(cudaMallocAsync, uintptr_t *address, size_t size)
{
    return STANDIN_ANSWER_AS(ASYNC, address, standin_reserve(size));
}

CALL(cudaFree, uintptr_t address)
{
    return standin_free(STANDIN_FREE, address);
}

CALL(cudaMemGetInfo, size_t *free_bytes, size_t *total_bytes)
{
    return standin_memory_info(free_bytes, total_bytes);
}

CALL(cudaStreamIsCapturing, cudaStream_t stream, int *status)
{
    (void)stream;
    return STANDIN_ANSWER_AS(CAPTURE_STATUS, status, cudaStreamCaptureStatusNone);
}

/* The struct differs between versions, but not up to this field. */
CALL(cudaGetDeviceProperties_v2, struct cudaDeviceProp *properties)
{
    size_t free_bytes;
    memset(properties, 0, offsetof(struct cudaDeviceProp, totalGlobalMem));
    return standin_memory_info(&free_bytes, &properties->totalGlobalMem);
}

CALL(cudaGetDriverEntryPointByVersion, const char *name, void **function, unsigned version,
     unsigned long long flags, int *status)
{
    (void)version, (void)flags;
    *function = standin_find(name);
    return STANDIN_ANSWER(status, 0);
}

STANDIN_EXPORT const char *cudaGetErrorString(int error);
const char *cudaGetErrorString(int error)
{
    return error == STANDIN_OUT_OF_MEMORY ? "out of memory" : "not in the stand-in runtime";
}

STANDIN_EXPORT const char *cudaGetErrorName(int error) __attribute__((alias("cudaGetErrorString")));
