/* Working inside a context, and leaving the caller's thread as it was. The usual case is inline,
 * since a free that records an event or synchronises goes through it. */
#ifndef VRK_DRIVER_CUDA_SCOPE_H
#define VRK_DRIVER_CUDA_SCOPE_H

#include "driver/cuda/internal.h"

/* Between entering and leaving, the context is current, the thread cannot be cancelled, and it is
 * in relaxed capture mode, in which its calls cannot spoil another stream's capture. */
typedef struct vrk_cuda_scope {
    vrk_cuda *cuda;
    bool has_pushed;
    bool is_relaxed;
    CUstreamCaptureMode mode; /* the caller's */
    int cancel_state;
} vrk_cuda_scope;

void vrk_cuda_note_loss(vrk_cuda *cuda, vrk_context *context);
vrk_status vrk_cuda_push(vrk_cuda *cuda, CUcontext handle, bool *has_pushed);
void vrk_cuda_pop(const vrk_cuda *cuda);
/* For work of `context` that is done in `wanted`, which is lost or is not current. */
vrk_status vrk_cuda_switch(vrk_cuda *cuda, vrk_context *context, vrk_cuda_context *wanted,
                           bool *has_pushed);

VRK_INLINE vrk_status vrk_cuda_leave(const vrk_cuda_scope *scope, vrk_status result)
{
    if (scope->is_relaxed) {
        const vrk_cuda_library *cu = &scope->cuda->cu;
        CUstreamCaptureMode mode = scope->mode;
        if (VRK_UNLIKELY(cu->ThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS)) {
            cu->ThreadExchangeStreamCaptureMode(&mode);
        }
    }
    if (VRK_UNLIKELY(scope->has_pushed)) {
        vrk_cuda_pop(scope->cuda);
    }
    vrk_cancel_restore(&scope->cancel_state);
    return result;
}

/* For calls on one stream that are legal in any capture mode, which this leaves as it is. A default
 * stream then means the one of `context`. */
VRK_INLINE vrk_status vrk_cuda_enter_stream(vrk_driver *driver, vrk_context *context,
                                            vrk_stream stream, vrk_cuda_scope *scope)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    vrk_cuda_context *wanted = vrk_cuda_context_of(context);
    if (VRK_UNLIKELY(wanted->primary) && !vrk_is_default_stream(stream)) {
        wanted = wanted->primary;
    }
    *scope = (vrk_cuda_scope){.cuda = cuda, .cancel_state = vrk_cancel_off()};
    unsigned long long id;
    if (VRK_LIKELY(!wanted->base.is_lost && cuda->cu.CtxGetId(NULL, &id) == CUDA_SUCCESS &&
                   id == wanted->id)) {
        return VRK_OK;
    }
    bool has_pushed = false;
    vrk_status status = vrk_cuda_switch(cuda, context, wanted, &has_pushed);
    scope->has_pushed = has_pushed;
    return status == VRK_OK ? VRK_OK : vrk_cuda_leave(scope, status);
}

VRK_INLINE vrk_status vrk_cuda_relax(vrk_cuda_scope *scope)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    VRK_TRY(VRK_CU(scope->cuda, ThreadExchangeStreamCaptureMode, &mode));
    scope->mode = mode;
    scope->is_relaxed = true;
    return VRK_OK;
}

VRK_INLINE vrk_status vrk_cuda_enter(vrk_driver *driver, vrk_context *context,
                                     vrk_cuda_scope *scope)
{
    vrk_cuda_context *primary = vrk_cuda_context_of(context)->primary;
    VRK_TRY(vrk_cuda_enter_stream(driver, primary ? &primary->base : context, NULL, scope));
    vrk_status status = vrk_cuda_relax(scope);
    return status == VRK_OK ? VRK_OK : vrk_cuda_leave(scope, status);
}

#endif
