/* Reading and writing the bytes of an allocation, for debug mode and for pausing. */
#include "driver/cuda/scope.h"

static vrk_status cuda_fill(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                            vrk_filling filling)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter_stream(driver, context, stream, &scope));
    vrk_status status = vrk_cuda_check_not_capturing(cuda, stream);
    if (status == VRK_OK && (status = vrk_cuda_relax(&scope)) == VRK_OK) {
        status = VRK_CU(cuda, MemsetD8Async, filling.address, filling.byte, filling.size, stream);
    }
    if (status == VRK_OK && filling.waits) {
        status = VRK_CU(cuda, StreamSynchronize, stream);
    }
    return vrk_cuda_leave(&scope, status);
}

static vrk_status cuda_read(vrk_driver *driver, vrk_context *context, uintptr_t address,
                            size_t size, void *bytes)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    vrk_status status = vrk_cuda_check_not_capturing(cuda, VRK_STREAM_LEGACY);
    if (status == VRK_OK) {
        status = VRK_CU(cuda, MemcpyDtoH, bytes, address, size);
    }
    return vrk_cuda_leave(&scope, status);
}

static vrk_status start_copy(vrk_cuda *cuda, vrk_copier **copier, vrk_copy copy)
{
    CUstream stream = (CUstream)*copier;
    VRK_TRY(stream ? VRK_OK : VRK_CU(cuda, StreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    *copier = (vrk_copier *)stream;
    return copy.to_host
               ? VRK_CU(cuda, MemcpyDtoHAsync, (void *)copy.host, copy.device, copy.size, stream)
               : VRK_CU(cuda, MemcpyHtoDAsync, copy.device, (void *)copy.host, copy.size, stream);
}

static vrk_status cuda_start_copy(vrk_driver *driver, vrk_context *context, vrk_copier **copier,
                                  vrk_copy copy)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    return vrk_cuda_leave(&scope, start_copy(scope.cuda, copier, copy));
}

static vrk_status wait_for_copier(vrk_driver *driver, vrk_context *context, vrk_copier *copier)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    return vrk_cuda_leave(&scope, VRK_CU(scope.cuda, StreamSynchronize, (CUstream)copier));
}

/* The caller gives up the memory at one end even after a failure. The copier's release, which comes
 * before that of the memory, then waits for it again. */
static vrk_status cuda_finish_copies(vrk_driver *driver, vrk_context *context, vrk_copier *copier)
{
    if (!copier) {
        return VRK_OK;
    }
    vrk_status status = wait_for_copier(driver, context, copier);
    vrk_cuda_release(driver, context, status == VRK_OK ? VRK_CUDA_STREAM : VRK_CUDA_BUSY_STREAM,
                     (uintptr_t)copier, 0);
    return status;
}

static int cuda_current_device(vrk_driver *driver)
{
    const vrk_cuda_library *cu = &vrk_cuda_of(driver)->cu;
    CUcontext current;
    CUdevice device;
    return cu->CtxGetCurrent(&current) || !current || cu->CtxGetDevice(&device) ? -1 : device;
}

void vrk_cuda_add_content_ops(vrk_driver_ops *ops)
{
    ops->fill = cuda_fill;
    ops->read = cuda_read;
    ops->start_copy = cuda_start_copy;
    ops->finish_copies = cuda_finish_copies;
    ops->current_device = cuda_current_device;
}
