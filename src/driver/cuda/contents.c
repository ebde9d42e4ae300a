/* Reading and writing the bytes of an allocation, which only debug mode does. */
#include "driver/cuda/internal.h"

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
    ops->current_device = cuda_current_device;
}
