/* Changing the current context, and finding that one has been lost. */
#include "driver/cuda/scope.h"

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
void vrk_cuda_pop(const vrk_cuda *cuda)
{
    CUcontext popped;
    if (cuda->cu.CtxPopCurrent(&popped) != CUDA_SUCCESS) {
        cuda->cu.CtxPopCurrent(&popped);
    }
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

vrk_status vrk_cuda_switch(vrk_cuda *cuda, vrk_context *context, vrk_cuda_context *wanted,
                           bool *has_pushed)
{
    if (wanted->base.is_lost) {
        return fail_as_lost(cuda, context);
    }
    return wanted->primary
               ? vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                          "a green context's default stream needs that context to be current")
               : switch_to(cuda, wanted, has_pushed);
}
