/* What the real PyTorch needs of the runtime, beyond the fake one. No kernel runs. It is preloaded
 * in front of that. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <string.h>

#undef cudaGetDeviceProperties
#undef cudaGetDriverEntryPoint

/* As the fake runtime does in each of its calls, this makes a context current. */
static cudaError_t in_context(void)
{
    size_t unused;
    return cudaMemGetInfo(&unused, &unused);
}

#define CALL(driver_call)             \
    cudaError_t entry = in_context(); \
    return entry ? entry : (cudaError_t)(driver_call)

/* Up to `minor`, the struct is the same in CUDA 12 and 13. */
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    memset(prop, 0, offsetof(struct cudaDeviceProp, major));
    prop->major = 9;
    prop->minor = 0;
    CUresult result = cuInit(0);
    result = result ? result : cuDeviceGetName(prop->name, sizeof prop->name, device);
    return (cudaError_t)(result ? result : cuDeviceTotalMem(&prop->totalGlobalMem, device));
}

cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *prop, int device);
cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *prop, int device)
{
    return cudaGetDeviceProperties(prop, device);
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    return (cudaError_t)cuDriverGetVersion(driverVersion);
}

static int never_called(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* PyTorch insists on finding some functions that the fake driver lacks. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    *funcPtr = NULL;
    cuGetProcAddress(symbol, funcPtr, (int)cudaVersion, flags, NULL);
    if (!*funcPtr) {
        *funcPtr = __extension__(void *) never_called;
    }
    if (driverStatus) {
        *driverStatus = cudaDriverEntryPointSuccess;
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    return (cudaError_t)cuDeviceCanAccessPeer(canAccessPeer, device, peerDevice);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    CALL(cuStreamSynchronize(stream));
}

#if CUDART_VERSION >= 13000
/* PyTorch asks for no more than the status unless the stream is capturing, and here none is. */
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     enum cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *id_out, cudaGraph_t *graph_out,
                                     const cudaGraphNode_t **dependencies_out,
                                     const cudaGraphEdgeData **edgeData_out,
                                     size_t *numDependencies_out)
{
    (void)id_out, (void)graph_out, (void)dependencies_out, (void)edgeData_out;
    (void)numDependencies_out;
    return cudaStreamIsCapturing(stream, captureStatus_out);
}
#endif

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return (cudaError_t)cuEventQuery(event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return (cudaError_t)cuEventSynchronize(event);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
    CALL(cuEventRecordWithFlags(event, stream, flags));
}

static CUresult copy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                     CUstream stream)
{
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return cuMemcpyHtoDAsync((uintptr_t)to, from, size, stream);
    case cudaMemcpyDeviceToHost:
        return cuMemcpyDtoHAsync(to, (uintptr_t)from, size, stream);
    default:
        return cuMemcpyDtoDAsync((uintptr_t)to, (uintptr_t)from, size, stream);
    }
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    CALL(copy(dst, src, count, kind, stream));
}
