/* Each call makes a context current, calls the driver, and keeps the thread's last error. The two
 * APIs give the same numbers to the errors that can arise here. */
#include "fake_cudart.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdint.h>

/* As in NVIDIA's runtime, no interposer sees the calls to the driver. */
#define DRIVER(name) DRIVER_SYMBOL(name)
#define DRIVER_SYMBOL(name) \
    (__extension__(__typeof__(&(name))) dlsym(dlopen("libcuda.so.1", RTLD_LAZY), #name))

bool fake_cudart_is_lazy;
size_t fake_cudart_attachments;

static _Thread_local cudaError_t last_error;
static _Thread_local int current_device;

static cudaError_t keep(CUresult result)
{
    if (result != CUDA_SUCCESS) {
        last_error = (cudaError_t)result;
    }
    return (cudaError_t)result;
}

static CUresult enter(int device)
{
    static CUcontext primaries[64];
    unsigned flags;
    int is_active;
    CUresult result = cuInit(0);
    result = result ? result : cuDevicePrimaryCtxGetState(device, &flags, &is_active);
    if (!result && (!is_active || !primaries[device])) {
        result = DRIVER(cuDevicePrimaryCtxRetain)(&primaries[device], device);
    }
    return result ? result : cuCtxSetCurrent(primaries[device]);
}

#define CALL(driver_call)                   \
    CUresult entry = enter(current_device); \
    return keep(entry ? entry : (driver_call))

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    const char *text = "unknown error";
    cuGetErrorString((CUresult)error, &text);
    return text;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    CUresult result = cuInit(0);
    return keep(result ? result : cuDeviceGetCount(count));
}

cudaError_t cudaGetDevice(int *device)
{
    *device = current_device;
    return keep(cuInit(0));
}

/* CUDA 12's name for the call. The one field that is filled has the same place in CUDA 13. */
cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *prop, int device);
cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *prop, int device)
{
    CALL(cuDeviceTotalMem(&prop->totalGlobalMem, device));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    CALL(cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode));
}

/* The device's primary context is made current, alive or not. */
static CUresult choose(int device)
{
    CUcontext context;
    CUresult result = cuInit(0);
    result = result ? result : DRIVER(cuDevicePrimaryCtxRetain)(&context, device);
    result = result ? result : cuCtxSetCurrent(context);
    return result ? result : cuDevicePrimaryCtxRelease(device);
}

cudaError_t cudaSetDevice(int device)
{
    CUresult result = fake_cudart_is_lazy ? choose(device) : enter(device);
    current_device = result ? current_device : device;
    return keep(result);
}

cudaError_t cudaDeviceSynchronize(void)
{
    CALL(cuCtxSynchronize());
}

cudaError_t cudaDeviceReset(void)
{
    CALL(cuDevicePrimaryCtxReset(current_device));
}

static CUresult enable_peer(int peer, unsigned flags)
{
    CUcontext context;
    CUresult result = DRIVER(cuDevicePrimaryCtxRetain)(&context, peer);
    return result ? result : cuCtxEnablePeerAccess(context, flags);
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags)
{
    CALL(enable_peer(peerDevice, flags));
}

static CUresult allocate(void **ptr, size_t size)
{
    CUdeviceptr address = 0;
    CUresult result = size ? DRIVER(cuMemAlloc)(&address, size) : CUDA_SUCCESS;
    *ptr = (void *)(uintptr_t)address;
    return result;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    CALL(allocate(devPtr, size));
}

cudaError_t cudaMallocPitch(void **devPtr, size_t *pitch, size_t width, size_t height)
{
    *pitch = (width + 511) / 512 * 512;
    CALL(allocate(devPtr, *pitch * height));
}

cudaError_t cudaMallocManaged(void **devPtr, size_t size, unsigned flags)
{
    CALL(DRIVER(cuMemAllocManaged)((CUdeviceptr *)(void *)devPtr, size, flags));
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream)
{
    (void)hStream;
    CALL(allocate(devPtr, size));
}

cudaError_t cudaMalloc3D(struct cudaPitchedPtr *pitchedDevPtr, struct cudaExtent extent)
{
    *pitchedDevPtr = (struct cudaPitchedPtr){NULL, extent.width, extent.width, extent.height};
    CALL(allocate(&pitchedDevPtr->ptr, extent.width * extent.height * extent.depth));
}

cudaError_t cudaMallocArray(cudaArray_t *array, const struct cudaChannelFormatDesc *desc,
                            size_t width, size_t height, unsigned flags)
{
    (void)flags;
    CALL(allocate((void **)array, width * height * (size_t)desc->x / 8));
}

cudaError_t cudaStreamAttachMemAsync(cudaStream_t stream, void *devPtr, size_t length,
                                     unsigned flags)
{
    (void)stream, (void)devPtr, (void)length, (void)flags;
    fake_cudart_attachments++;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus)
{
    CALL(DRIVER(cuGetProcAddress)(symbol, funcPtr, 12000, flags,
                                  (CUdriverProcAddressQueryResult *)driverStatus));
}

static CUresult release(void *ptr)
{
    CUresult result = cuCtxSynchronize();
    return result ? result : DRIVER(cuMemFree)((uintptr_t)ptr);
}

/* Even cudaFree(NULL) is barred beside a capture, as the query of an event is. */
static CUresult make_unsafe_call(void)
{
    CUevent event;
    CUresult result = cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (!result) {
        result = cuEventQuery(event);
        cuEventDestroy(event);
    }
    return result;
}

cudaError_t cudaFree(void *devPtr)
{
    CALL(devPtr ? release(devPtr) : make_unsafe_call());
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream)
{
    (void)hStream;
    CALL(release(devPtr));
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    CALL(DRIVER(cuMemGetInfo)(free, total));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    CALL(cuMemsetD8Async((uintptr_t)devPtr, (unsigned char)value, count, stream));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
    CALL(cuIpcGetMemHandle((CUipcMemHandle *)handle, (uintptr_t)devPtr));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    CALL(DRIVER(cuStreamCreate)(pStream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority)
{
    CALL(DRIVER(cuStreamCreateWithPriority)(pStream, flags, priority));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = *greatestPriority = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *pCaptureStatus)
{
    CALL(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)pCaptureStatus));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    CALL(DRIVER(cuStreamBeginCapture)(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    CALL(DRIVER(cuStreamEndCapture)(stream, pGraph));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    CALL(DRIVER(cuStreamWaitEvent)(stream, event, flags));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    CALL(cuEventCreate(event, flags));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    CALL(cuEventRecord(event, stream));
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    CALL(cuEventDestroy(event));
}

/* The forms that a program compiled for per-thread streams calls. */
cudaError_t cudaFreeAsync_ptsz(void *ptr, cudaStream_t stream);
cudaError_t cudaStreamBeginCapture_ptsz(cudaStream_t stream, enum cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture_ptsz(cudaStream_t stream, cudaGraph_t *graph);

cudaError_t cudaFreeAsync_ptsz(void *ptr, cudaStream_t stream)
{
    return cudaFreeAsync(ptr, stream ? stream : cudaStreamPerThread);
}

cudaError_t cudaStreamBeginCapture_ptsz(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    return cudaStreamBeginCapture(stream ? stream : cudaStreamPerThread, mode);
}

cudaError_t cudaStreamEndCapture_ptsz(cudaStream_t stream, cudaGraph_t *graph)
{
    return cudaStreamEndCapture(stream ? stream : cudaStreamPerThread, graph);
}
