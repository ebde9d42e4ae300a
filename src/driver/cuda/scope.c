/* Working inside a context, and leaving the caller's thread as it was. */
#include "driver/cuda/internal.h"

void vrk_cuda_note_loss(vrk_cuda *cuda, vrk_context *context)
{
    if (!atomic_exchange(&context->is_lost, true)) {
        for (vrk_cuda_context *green = cuda->newest_context; green; green = green->older) {
            if (green->primary == vrk_cuda_context_of(context)) {
                atomic_store(&green->base.is_lost, true);
            }
        }
        atomic_fetch_add(&cuda->driver.contexts_lost, 1);
    }
}

static vrk_status fail_as_lost(vrk_cuda *cuda, vrk_context *context)
{
    vrk_cuda_note_loss(cuda, context);
    return vrk_fail(VRK_ERROR_CONTEXT_LOST,
                    "a context on device %d was destroyed or reset, and its memory with it",
                    context->device);
}

vrk_status vrk_cuda_push(vrk_cuda *cuda, CUcontext handle, bool *has_pushed)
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
void vrk_cuda_pop(const vrk_cuda *cuda, bool has_pushed)
{
    CUcontext popped;
    if (has_pushed && cuda->cu.CtxPopCurrent(&popped) != CUDA_SUCCESS) {
        cuda->cu.CtxPopCurrent(&popped);
    }
}

static bool is_current(const vrk_cuda *cuda, const vrk_cuda_context *context)
{
    unsigned long long id;
    return cuda->cu.CtxGetId(NULL, &id) == CUDA_SUCCESS && id == context->id;
}

/* A reset keeps the primary context's handle, so only the id shows that it happened. */
static vrk_status switch_to(vrk_cuda *cuda, vrk_cuda_context *context, bool *has_pushed)
{
    int is_active = 1;
    unsigned flags;
    if (context->base.is_primary) {
        VRK_TRY(VRK_CU(cuda, DevicePrimaryCtxGetState, context->base.device, &flags, &is_active));
    }
    if (!is_active) {
        return fail_as_lost(cuda, &context->base);
    }
    VRK_TRY(vrk_cuda_push(cuda, context->handle, has_pushed));
    unsigned long long id;
    vrk_status status = VRK_CU(cuda, CtxGetId, NULL, &id);
    if (status == VRK_ERROR_CONTEXT_LOST || (status == VRK_OK && id != context->id)) {
        return fail_as_lost(cuda, &context->base);
    }
    return status;
}

vrk_status vrk_cuda_enter_stream(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                 vrk_cuda_scope *scope)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    vrk_cuda_context *own = vrk_cuda_context_of(context);
    bool needs_green = own->primary && vrk_is_default_stream(stream);
    vrk_cuda_context *wanted = own->primary && !needs_green ? own->primary : own;
    *scope = (vrk_cuda_scope){.cuda = cuda, .cancel_state = vrk_cancel_off()};
    vrk_status status = VRK_OK;
    if (atomic_load(&wanted->base.is_lost)) {
        status = fail_as_lost(cuda, context);
    } else if (!is_current(cuda, wanted)) {
        status = needs_green
                     ? vrk_fail(VRK_ERROR_DRIVER,
                                "a green context's default stream needs that context to be current")
                     : switch_to(cuda, wanted, &scope->has_pushed);
    }
    return status == VRK_OK ? VRK_OK : vrk_cuda_leave(scope, status);
}

vrk_status vrk_cuda_relax(vrk_cuda_scope *scope)
{
    scope->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    VRK_TRY(VRK_CU(scope->cuda, ThreadExchangeStreamCaptureMode, &scope->mode));
    scope->is_relaxed = true;
    return VRK_OK;
}

vrk_status vrk_cuda_enter(vrk_driver *driver, vrk_context *context, vrk_cuda_scope *scope)
{
    vrk_cuda_context *primary = vrk_cuda_context_of(context)->primary;
    VRK_TRY(vrk_cuda_enter_stream(driver, primary ? &primary->base : context, NULL, scope));
    vrk_status status = vrk_cuda_relax(scope);
    return status == VRK_OK ? VRK_OK : vrk_cuda_leave(scope, status);
}

vrk_status vrk_cuda_leave(vrk_cuda_scope *scope, vrk_status result)
{
    const vrk_cuda_library *cu = &scope->cuda->cu;
    if (scope->is_relaxed && cu->ThreadExchangeStreamCaptureMode(&scope->mode) != CUDA_SUCCESS) {
        cu->ThreadExchangeStreamCaptureMode(&scope->mode);
    }
    vrk_cuda_pop(scope->cuda, scope->has_pushed);
    vrk_cancel_restore(&scope->cancel_state);
    return result;
}
