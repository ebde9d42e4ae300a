/* Telling streams apart. */
#include "driver/cuda/scope.h"

static bool is_legacy(vrk_stream stream)
{
    return (uintptr_t)stream <= (uintptr_t)VRK_STREAM_LEGACY;
}

static vrk_stream_key key_by_context(const vrk_cuda_library *cu, vrk_cuda_key_kind kind)
{
    unsigned long long id;
    return cu->CtxGetId(NULL, &id) ? VRK_NO_STREAM_KEY : vrk_cuda_key(id, kind);
}

/* Out of line, so that the legacy stream's path saves no registers. */
VRK_NOINLINE static vrk_stream_key identify_capturable(const vrk_cuda_library *cu,
                                                       vrk_stream stream)
{
    /* Capture comes first: asking a capturing stream for its id spoils the capture. */
    CUstreamCaptureStatus capture;
    if (cu->StreamIsCapturing(stream, &capture) || capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        return VRK_NO_STREAM_KEY;
    }
    if (stream == VRK_STREAM_PER_THREAD) {
        return key_by_context(cu, VRK_KEY_PER_THREAD);
    }
    unsigned long long id;
    return cu->StreamGetId(stream, &id) ? VRK_NO_STREAM_KEY : vrk_cuda_key(id, VRK_KEY_NAMED);
}

static vrk_stream_key cuda_identify(vrk_driver *driver, vrk_stream stream)
{
    const vrk_cuda_library *cu = &vrk_cuda_of(driver)->cu;
    return is_legacy(stream) ? key_by_context(cu, VRK_KEY_LEGACY) : identify_capturable(cu, stream);
}

static vrk_stream_key cuda_identify_on(vrk_driver *driver, vrk_stream stream, int device)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    CUdevice current = VRK_NO_DEVICE;
    CUresult result =
        vrk_is_default_stream(stream) ? cuda->cu.CtxGetDevice(&current) : CUDA_SUCCESS;
    if (!vrk_is_default_stream(stream) || (result == CUDA_SUCCESS && current == device)) {
        return cuda_identify(driver, stream);
    }
    const vrk_cuda_context *primary = cuda->primaries[device];
    unsigned long long id;
    bool is_known = is_legacy(stream) &&
                    (result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_CONTEXT) && primary &&
                    !atomic_load(&primary->base.is_lost) &&
                    cuda->cu.CtxGetId(primary->handle, &id) == CUDA_SUCCESS;
    return is_known ? vrk_cuda_key(id, VRK_KEY_LEGACY) : VRK_NO_STREAM_KEY;
}

/* Asks whether it is capturing, and if not who it is. */
static vrk_status ask_stream(vrk_cuda *cuda, vrk_stream stream, vrk_stream_facts *facts)
{
    unsigned long long id;
    VRK_TRY(vrk_cuda_ask_capture(cuda, stream, facts));
    if (!facts->is_capturing && !is_legacy(stream)) {
        VRK_TRY(VRK_CU(cuda, StreamGetId, stream, &id));
        facts->identity = vrk_cuda_key(id, VRK_KEY_NAMED);
    }
    return VRK_OK;
}

static vrk_status resolve_default(vrk_cuda *cuda, vrk_stream stream, int device,
                                  vrk_stream_facts *facts)
{
    VRK_TRY(vrk_cuda_default_context(cuda, device, &facts->context));
    const vrk_cuda_context *context = vrk_cuda_context_of(facts->context);
    vrk_cuda_key_kind kind = !is_legacy(stream) ? VRK_KEY_PER_THREAD
                             : context->primary ? VRK_KEY_GREEN
                                                : VRK_KEY_LEGACY;
    if (kind != VRK_KEY_LEGACY) {
        vrk_cuda_scope scope;
        VRK_TRY(vrk_cuda_enter_stream(&cuda->driver, facts->context, stream, &scope));
        VRK_TRY(vrk_cuda_leave(&scope, ask_stream(cuda, stream, facts)));
    }
    facts->key = facts->is_capturing ? VRK_NO_STREAM_KEY : vrk_cuda_key(context->id, kind);
    return VRK_OK;
}

static vrk_status cuda_resolve(vrk_driver *driver, vrk_stream stream, int device,
                               vrk_stream_facts *facts)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    VRK_NO_CANCEL;
    *facts = (vrk_stream_facts){0};
    if (vrk_is_default_stream(stream)) {
        return resolve_default(cuda, stream, device, facts);
    }
    VRK_TRY(ask_stream(cuda, stream, facts));
    facts->key = facts->identity;
    return facts->is_capturing ? vrk_cuda_capturing_context(cuda, stream, device, &facts->context)
                               : vrk_cuda_stream_context(cuda, stream, &facts->context);
}

void vrk_cuda_add_stream_ops(vrk_driver_ops *ops)
{
    ops->identify = cuda_identify;
    ops->identify_on = cuda_identify_on;
    ops->resolve = cuda_resolve;
}
