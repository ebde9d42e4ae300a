/* Knowing contexts by their ids, and noticing their end. */
#include "driver/cuda/scope.h"

#include <stdlib.h>

/* The contexts mutex is held in all that comes before find_context(). */

static void release_primary(vrk_cuda *cuda, int device)
{
    vrk_cuda_release(&cuda->driver, NULL, VRK_CUDA_PRIMARY_RETAIN, (uint64_t)device, 0);
}

/* Keeps the device's primary context retained if `context` is it, and never brings one into being.
 */
static vrk_status retain_if_primary(vrk_cuda *cuda, vrk_cuda_context *context)
{
    int device = context->base.device;
    int is_active;
    unsigned flags;
    CUcontext primary;
    VRK_TRY(VRK_CU(cuda, DevicePrimaryCtxGetState, device, &flags, &is_active));
    if (!is_active) {
        return VRK_OK;
    }
    VRK_TRY(VRK_CU(cuda, DevicePrimaryCtxRetain, &primary, device));
    context->base.is_primary = primary == context->handle;
    if (!context->base.is_primary || cuda->has_retained[device]) {
        release_primary(cuda, device);
    }
    cuda->has_retained[device] |= context->base.is_primary;
    return VRK_OK;
}

/* An earlier context with the same handle must have gone. */
static vrk_cuda_context *find_known(vrk_cuda *cuda, CUcontext handle, unsigned long long id)
{
    for (vrk_cuda_context *known = cuda->newest_context; known; known = known->older) {
        if (known->id == id && !atomic_load(&known->base.is_lost)) {
            return known;
        }
        /* A green context's memory outlives it. */
        if (known->handle == handle && !known->primary) {
            vrk_cuda_note_loss(cuda, &known->base);
        }
    }
    return NULL;
}

static vrk_status add_context(vrk_cuda *cuda, const vrk_cuda_context *facts, vrk_context **context)
{
    vrk_cuda_context *added = malloc(sizeof *added);
    if (!added) {
        return vrk_fail_host_memory();
    }
    *added = *facts;
    added->older = cuda->newest_context;

    cuda->newest_context = added;
    if (added->base.is_primary) {
        cuda->primaries[added->base.device] = added;
    }
    *context = &added->base;
    return VRK_OK;
}

/* The context of a stream, and its green one if it has one and the driver can tell. */
static vrk_status ask_contexts(vrk_cuda *cuda, CUstream stream, CUcontext *plain, CUcontext *green)
{
    CUgreenCtx part = NULL;
    *green = NULL;
    if (!cuda->cu.StreamGetCtx_v12050 || !cuda->cu.CtxFromGreenCtx_v12040) {
        return VRK_CU(cuda, StreamGetCtx, stream, plain);
    }
    VRK_TRY(VRK_CU(cuda, StreamGetCtx_v12050, stream, plain, &part));
    return part ? VRK_CU(cuda, CtxFromGreenCtx_v12040, green, part) : VRK_OK;
}

static vrk_status find_green(vrk_cuda *cuda, CUcontext handle, vrk_context *primary,
                             vrk_context **context)
{
    vrk_cuda_context green = {
        .base.device = primary->device, .handle = handle, .primary = vrk_cuda_context_of(primary)};
    VRK_TRY(VRK_CU(cuda, CtxGetId, handle, &green.id));
    vrk_cuda_context *known = find_known(cuda, handle, green.id);
    *context = known ? &known->base : NULL;
    return known ? VRK_OK : add_context(cuda, &green, context);
}

/* Gives the primary context if the current one is green. Asking the legacy stream would spoil a
 * blocking stream's capture, so a stream is made to be asked. */
static vrk_status primary_of_current(vrk_cuda *cuda, CUcontext *primary)
{
    CUstream stream;
    CUcontext green = NULL;
    if (cuda->cu.StreamGetCtx_v12050) {
        VRK_TRY(VRK_CU(cuda, StreamCreate, &stream, CU_STREAM_NON_BLOCKING));
        vrk_status status = ask_contexts(cuda, stream, primary, &green);
        /* No record of the context exists yet, by which a release could be tried again later. */
        if (cuda->cu.StreamDestroy(stream) != CUDA_SUCCESS) {
            cuda->cu.StreamDestroy(stream);
        }
        VRK_TRY(status);
    }
    *primary = green ? *primary : NULL;
    return VRK_OK;
}

/* Gives no context, but its primary, for a green one that is new. */
static vrk_status find_current(vrk_cuda *cuda, CUcontext handle, vrk_context **context,
                               CUcontext *primary)
{
    vrk_cuda_context current = {.handle = handle};
    VRK_TRY(VRK_CU(cuda, CtxGetId, NULL, &current.id));
    vrk_cuda_context *known = find_known(cuda, handle, current.id);
    if (known) {
        *context = &known->base;
        return VRK_OK;
    }
    VRK_TRY(VRK_CU(cuda, CtxGetDevice, &current.base.device));
    if (current.base.device >= VRK_MAX_DEVICES) {
        return vrk_fail(VRK_ERROR_INVALID_DEVICE, "vramkeep serves only the first %d devices",
                        VRK_MAX_DEVICES);
    }
    VRK_TRY(retain_if_primary(cuda, &current));
    VRK_TRY(primary && !current.base.is_primary ? primary_of_current(cuda, primary) : VRK_OK);
    return primary && *primary ? VRK_OK : add_context(cuda, &current, context);
}

static vrk_status find_plain(vrk_cuda *cuda, CUcontext handle, vrk_context **context)
{
    bool has_pushed;
    VRK_TRY(vrk_cuda_push(cuda, handle, &has_pushed));
    vrk_status status = find_current(cuda, handle, context, NULL);
    if (has_pushed) {
        vrk_cuda_pop(cuda);
    }
    return status;
}

/* `green` is NULL, or a green context within `plain`. */
static vrk_status find_context(vrk_cuda *cuda, CUcontext plain, CUcontext green,
                               vrk_context **context)
{
    vrk_mutex_lock(&cuda->contexts_mutex);
    vrk_status status = find_plain(cuda, plain, context);
    if (status == VRK_OK && green) {
        status = find_green(cuda, green, *context, context);
    }
    vrk_mutex_unlock(&cuda->contexts_mutex);
    return status;
}

vrk_status vrk_cuda_stream_context(vrk_cuda *cuda, vrk_stream stream, vrk_context **context)
{
    CUcontext plain;
    CUcontext green;
    VRK_TRY(ask_contexts(cuda, stream, &plain, &green));
    return find_context(cuda, plain, green, context);
}

static vrk_status current_context(vrk_cuda *cuda, CUcontext current, vrk_context **context)
{
    CUcontext primary = NULL;
    vrk_mutex_lock(&cuda->contexts_mutex);
    vrk_status status = find_current(cuda, current, context, &primary);
    vrk_mutex_unlock(&cuda->contexts_mutex);
    return status == VRK_OK && primary ? find_context(cuda, primary, current, context) : status;
}

/* Fails unless its handle is `expected`, if that is given. */
static vrk_status primary_context(vrk_cuda *cuda, int device, CUcontext expected,
                                  vrk_context **context)
{
    CUcontext handle;
    VRK_TRY(VRK_CU(cuda, DevicePrimaryCtxRetain, &handle, device));
    vrk_status status = !expected || handle == expected ? find_context(cuda, handle, NULL, context)
                                                        : VRK_ERROR_CONTEXT_LOST;
    release_primary(cuda, device);
    return status;
}

/* After cudaDeviceReset the dead primary context stays current. The runtime would revive it. */
static vrk_status revive_primary(vrk_cuda *cuda, CUcontext handle, vrk_context **context)
{
    CUdevice device = 0;
    while (device < VRK_MAX_DEVICES &&
           !(cuda->primaries[device] && cuda->primaries[device]->handle == handle)) {
        device++;
    }
    bool has_device = device < VRK_MAX_DEVICES || cuda->cu.CtxGetDevice(&device) == CUDA_SUCCESS;
    vrk_status status =
        has_device ? primary_context(cuda, device, handle, context) : VRK_ERROR_CONTEXT_LOST;
    return status != VRK_ERROR_CONTEXT_LOST
               ? status
               : vrk_fail(status, "this thread's current context was destroyed: call cudaSetDevice "
                                  "or cuCtxSetCurrent first");
}

vrk_status vrk_cuda_default_context(vrk_cuda *cuda, int device, vrk_context **context)
{
    bool any_device = device == VRK_DEVICE_OF_STREAM;
    CUcontext current;
    VRK_TRY(VRK_CU(cuda, CtxGetCurrent, &current));
    if (current) {
        vrk_status status = current_context(cuda, current, context);
        if (status == VRK_ERROR_CONTEXT_LOST && any_device) {
            return revive_primary(cuda, current, context);
        }
        bool is_elsewhere = status == VRK_OK && !any_device && (*context)->device != device;
        if (status != VRK_ERROR_CONTEXT_LOST && !is_elsewhere) {
            return status;
        }
    }
    return primary_context(cuda, any_device ? 0 : device, NULL, context);
}

vrk_context *vrk_cuda_known_primary(vrk_driver *driver, int device)
{
    vrk_cuda_context *primary = vrk_cuda_of(driver)->primaries[device];
    return primary ? &primary->base : NULL;
}

void vrk_cuda_forget(vrk_driver *driver, vrk_context *context)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    VRK_NO_CANCEL;
    vrk_mutex_lock(&cuda->contexts_mutex);
    vrk_cuda_note_loss(cuda, context);
    if (context->is_primary && cuda->has_retained[context->device]) {
        cuda->has_retained[context->device] = false;
        release_primary(cuda, context->device);
    }
    vrk_mutex_unlock(&cuda->contexts_mutex);
}
