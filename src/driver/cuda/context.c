/* Knowing contexts by their ids, noticing their end, and working inside one. */
#include "driver/cuda/internal.h"

#include <stdlib.h>

static void note_loss(vrk_cuda *cuda, vrk_context *context)
{
    if (!atomic_exchange(&context->is_lost, true)) {
        atomic_fetch_add(&cuda->driver.contexts_lost, 1);
    }
}

static vrk_status fail_as_lost(vrk_cuda *cuda, vrk_context *context)
{
    note_loss(cuda, context);
    return vrk_fail(VRK_ERROR_CONTEXT_LOST,
                    "a context on device %d was destroyed or reset, and its memory with it",
                    context->device);
}

static vrk_status make_current(vrk_cuda *cuda, CUcontext handle, bool *has_pushed)
{
    CUcontext current;
    *has_pushed = false;
    VRK_TRY(VRK_CU(cuda, CtxGetCurrent, &current));
    if (current != handle) {
        VRK_TRY(VRK_CU(cuda, CtxPushCurrent, handle));
        *has_pushed = true;
    }
    return VRK_OK;
}

/* The caller's state is worth a second attempt, here and for the capture mode. */
static void restore_current(const vrk_cuda *cuda, bool has_pushed)
{
    CUcontext popped;
    if (has_pushed && cuda->cu.CtxPopCurrent(&popped) != CUDA_SUCCESS) {
        cuda->cu.CtxPopCurrent(&popped);
    }
}

static vrk_status primary_is_active(vrk_cuda *cuda, int device, int *is_active)
{
    unsigned flags;
    return VRK_CU(cuda, DevicePrimaryCtxGetState, device, &flags, is_active);
}

/* A reset keeps the primary context's handle, so only the id shows that it happened. */
static vrk_status check_same_context(vrk_cuda *cuda, vrk_cuda_context *context)
{
    unsigned long long id;
    vrk_status status = VRK_CU(cuda, CtxGetId, NULL, &id);
    if (status == VRK_ERROR_CONTEXT_LOST || (status == VRK_OK && id != context->id)) {
        return fail_as_lost(cuda, &context->base);
    }
    return status;
}

vrk_status vrk_cuda_enter(vrk_driver *driver, vrk_context *context, vrk_cuda_scope *scope)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    vrk_cuda_context *own = VRK_CONTAINER(context, vrk_cuda_context, base);
    *scope = (vrk_cuda_scope){.cuda = cuda, .mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    int is_active = !atomic_load(&context->is_lost);
    if (is_active && context->is_primary) {
        VRK_TRY(primary_is_active(cuda, context->device, &is_active));
    }
    if (!is_active) {
        return fail_as_lost(cuda, context);
    }
    VRK_TRY(make_current(cuda, own->handle, &scope->has_pushed));
    vrk_status status = check_same_context(cuda, own);
    if (status == VRK_OK) {
        status = VRK_CU(cuda, ThreadExchangeStreamCaptureMode, &scope->mode);
    }
    if (status != VRK_OK) {
        restore_current(cuda, scope->has_pushed);
    }
    return status;
}

vrk_status vrk_cuda_leave(vrk_cuda_scope *scope, vrk_status result)
{
    const vrk_cuda_library *cu = &scope->cuda->cu;
    if (cu->ThreadExchangeStreamCaptureMode(&scope->mode) != CUDA_SUCCESS) {
        cu->ThreadExchangeStreamCaptureMode(&scope->mode);
    }
    restore_current(scope->cuda, scope->has_pushed);
    return result;
}

/* Retains the device's primary context if `context` is it, and never brings one into being. */
static vrk_status retain_if_primary(vrk_cuda *cuda, vrk_cuda_context *context)
{
    int device = context->base.device;
    int is_active;
    VRK_TRY(primary_is_active(cuda, device, &is_active));
    if (is_active) {
        CUcontext primary;
        VRK_TRY(VRK_CU(cuda, DevicePrimaryCtxRetain, &primary, device));
        context->base.is_primary = primary == context->handle;
        if (!context->base.is_primary) {
            vrk_cuda_release(&cuda->driver, NULL, VRK_CUDA_PRIMARY_RETAIN, (uint64_t)device, 0);
        }
    }
    return VRK_OK;
}

/* `handle` is current, and the contexts mutex is held. */
static vrk_status find_or_add(vrk_cuda *cuda, CUcontext handle, vrk_context **found)
{
    unsigned long long id;
    VRK_TRY(VRK_CU(cuda, CtxGetId, NULL, &id));
    VRK_LIST_EACH (vrk_cuda_context, known, &cuda->contexts, link) {
        if (known->id == id && !atomic_load(&known->base.is_lost)) {
            *found = &known->base;
            return VRK_OK;
        }
        if (known->handle == handle) {
            note_loss(cuda, &known->base);
        }
    }
    CUdevice device;
    VRK_TRY(VRK_CU(cuda, CtxGetDevice, &device));
    if (device >= VRK_MAX_DEVICES) {
        return vrk_fail(VRK_ERROR_INVALID_DEVICE, "vramkeep serves only the first %d devices",
                        VRK_MAX_DEVICES);
    }
    vrk_cuda_context *added = calloc(1, sizeof *added);
    if (!added) {
        return vrk_fail_host_memory();
    }
    added->base.device = device;
    added->handle = handle;
    added->id = id;
    vrk_status status = retain_if_primary(cuda, added);
    if (status != VRK_OK) {
        free(added);
        return status;
    }
    vrk_list_append(&cuda->contexts, &added->link);
    *found = &added->base;
    return VRK_OK;
}

vrk_status vrk_cuda_find_context(vrk_cuda *cuda, CUcontext handle, vrk_context **context)
{
    bool has_pushed;
    VRK_TRY(make_current(cuda, handle, &has_pushed));
    vrk_mutex_lock(&cuda->contexts_mutex);
    vrk_status status = find_or_add(cuda, handle, context);
    vrk_mutex_unlock(&cuda->contexts_mutex);
    restore_current(cuda, has_pushed);
    return status;
}

vrk_status vrk_cuda_primary_context(vrk_cuda *cuda, int device, vrk_context **context)
{
    CUcontext handle;
    VRK_TRY(VRK_CU(cuda, DevicePrimaryCtxRetain, &handle, device));
    vrk_status status = vrk_cuda_find_context(cuda, handle, context);
    vrk_cuda_release(&cuda->driver, NULL, VRK_CUDA_PRIMARY_RETAIN, (uint64_t)device, 0);
    return status;
}

/* After cudaDeviceReset the dead primary context stays current. The runtime would revive it. */
static vrk_status revive_primary(vrk_cuda *cuda, CUcontext handle, vrk_context **context)
{
    int device = -1;
    vrk_mutex_lock(&cuda->contexts_mutex);
    VRK_LIST_EACH (vrk_cuda_context, known, &cuda->contexts, link) {
        if (known->handle == handle && known->base.is_primary) {
            device = known->base.device;
        }
    }
    vrk_mutex_unlock(&cuda->contexts_mutex);
    if (device < 0) {
        return vrk_fail(VRK_ERROR_CONTEXT_LOST,
                        "this thread's current context was destroyed or reset: call cudaSetDevice "
                        "or cuCtxSetCurrent first");
    }
    return vrk_cuda_primary_context(cuda, device, context);
}

vrk_status vrk_cuda_default_context(vrk_cuda *cuda, int device, vrk_context **context)
{
    bool any_device = device == VRK_DEVICE_OF_STREAM;
    CUcontext current;
    VRK_TRY(VRK_CU(cuda, CtxGetCurrent, &current));
    if (current) {
        vrk_status status = vrk_cuda_find_context(cuda, current, context);
        if (status == VRK_ERROR_CONTEXT_LOST && any_device) {
            return revive_primary(cuda, current, context);
        }
        bool is_elsewhere = status == VRK_OK && !any_device && (*context)->device != device;
        if (status != VRK_ERROR_CONTEXT_LOST && !is_elsewhere) {
            return status;
        }
    }
    return vrk_cuda_primary_context(cuda, any_device ? 0 : device, context);
}

vrk_context *vrk_cuda_known_primary(vrk_driver *driver, int device)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    vrk_context *latest = NULL;
    vrk_mutex_lock(&cuda->contexts_mutex);
    VRK_LIST_EACH (vrk_cuda_context, known, &cuda->contexts, link) {
        if (known->base.is_primary && known->base.device == device) {
            latest = &known->base;
        }
    }
    vrk_mutex_unlock(&cuda->contexts_mutex);
    return latest;
}

void vrk_cuda_forget(vrk_driver *driver, vrk_context *context)
{
    /* Whether a reset also drops our reference is not documented, so after one it is left. */
    if (!atomic_exchange(&context->is_lost, true) && context->is_primary) {
        vrk_cuda_release(driver, NULL, VRK_CUDA_PRIMARY_RETAIN, (uint64_t)context->device, 0);
    }
}
