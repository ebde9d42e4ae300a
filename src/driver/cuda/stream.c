/* Telling streams apart, and the events that show how far one has got. */
#include "driver/cuda/internal.h"

/* A named stream is known by its own id, and a default stream by its context's. */
enum {
    KEY_NAMED = 1,
    KEY_LEGACY = 2,
    KEY_PER_THREAD = 3
};

static vrk_stream_key make_key(unsigned long long id, unsigned kind)
{
    return id * 4 + kind;
}

static bool is_legacy(vrk_stream stream)
{
    return (uintptr_t)stream <= (uintptr_t)VRK_STREAM_LEGACY;
}

static vrk_stream_key key_by_context(const vrk_cuda_library *cu, unsigned kind)
{
    unsigned long long id;
    return cu->CtxGetId(NULL, &id) ? VRK_NO_STREAM_KEY : make_key(id, kind);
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
        return key_by_context(cu, KEY_PER_THREAD);
    }
    unsigned long long id;
    return cu->StreamGetId(stream, &id) ? VRK_NO_STREAM_KEY : make_key(id, KEY_NAMED);
}

static vrk_stream_key cuda_identify(vrk_driver *driver, vrk_stream stream)
{
    const vrk_cuda_library *cu = &vrk_cuda_of(driver)->cu;
    return is_legacy(stream) ? key_by_context(cu, KEY_LEGACY) : identify_capturable(cu, stream);
}

static vrk_status ask_about_capture(vrk_cuda *cuda, vrk_stream stream, vrk_stream_facts *facts)
{
    CUstreamCaptureStatus capture;
    cuuint64_t id = 0;
    VRK_TRY(VRK_CU(cuda, StreamGetCaptureInfo, stream, &capture, &id, NULL, NULL, NULL));
    if (capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
        return vrk_fail(VRK_ERROR_CAPTURE, "the capture on this stream has failed: end it first");
    }
    facts->is_capturing = capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    facts->capture_id = id;
    return VRK_OK;
}

static vrk_status resolve_default(vrk_cuda *cuda, vrk_stream stream, int device,
                                  vrk_stream_facts *facts)
{
    VRK_TRY(vrk_cuda_default_context(cuda, device, &facts->context));
    if (!is_legacy(stream)) {
        vrk_cuda_scope scope;
        VRK_TRY(vrk_cuda_enter(&cuda->driver, facts->context, &scope));
        VRK_TRY(vrk_cuda_leave(&scope, ask_about_capture(cuda, stream, facts)));
    }
    if (!facts->is_capturing) {
        facts->key = make_key(VRK_CONTAINER(facts->context, vrk_cuda_context, base)->id,
                              is_legacy(stream) ? KEY_LEGACY : KEY_PER_THREAD);
    }
    return VRK_OK;
}

static vrk_status cuda_resolve(vrk_driver *driver, vrk_stream stream, int device,
                               vrk_stream_facts *facts)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    *facts = (vrk_stream_facts){0};
    if (is_legacy(stream) || stream == VRK_STREAM_PER_THREAD) {
        return resolve_default(cuda, stream, device, facts);
    }
    VRK_TRY(ask_about_capture(cuda, stream, facts));
    if (facts->is_capturing) {
        return VRK_OK;
    }
    unsigned long long id;
    CUcontext handle;
    VRK_TRY(VRK_CU(cuda, StreamGetId, stream, &id));
    VRK_TRY(VRK_CU(cuda, StreamGetCtx, stream, &handle));
    facts->key = make_key(id, KEY_NAMED);
    return vrk_cuda_find_context(cuda, handle, &facts->context);
}

/* For the legacy stream this also fails, harmlessly, while a blocking stream is capturing. */
static vrk_status check_not_capturing(vrk_cuda *cuda, vrk_stream stream)
{
    CUstreamCaptureStatus capture;
    VRK_TRY(VRK_CU(cuda, StreamIsCapturing, stream, &capture));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        return vrk_fail(VRK_ERROR_CAPTURE, "the stream is being captured into a graph");
    }
    return VRK_OK;
}

static void cuda_drop_event(vrk_driver *driver, vrk_context *context, vrk_driver_event *event)
{
    vrk_cuda_release(driver, context, VRK_CUDA_EVENT, (uintptr_t)event, 0);
}

/* Each record gets a new event. One that was never recorded, or was recorded again for someone
 * else, would report the wrong work as finished. */
static vrk_status record_new_event(vrk_cuda *cuda, vrk_context *context, vrk_stream stream,
                                   vrk_driver_event **recorded)
{
    CUevent event;
    VRK_TRY(check_not_capturing(cuda, stream));
    VRK_TRY(VRK_CU(cuda, EventCreate, &event, CU_EVENT_DISABLE_TIMING));
    vrk_status status = VRK_CU(cuda, EventRecord, event, stream);
    if (status == VRK_OK && !is_legacy(stream)) {
        /* Another thread may have begun a capture just now; querying its event would spoil it. */
        status = check_not_capturing(cuda, stream);
    }
    if (status != VRK_OK) {
        cuda_drop_event(&cuda->driver, context, (vrk_driver_event *)event);
        return status;
    }
    *recorded = (vrk_driver_event *)event;
    return VRK_OK;
}

static vrk_status cuda_record(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                              vrk_driver_event **event)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    return vrk_cuda_leave(&scope, record_new_event(scope.cuda, context, stream, event));
}

static vrk_status cuda_query(vrk_driver *driver, vrk_context *context, vrk_driver_event *event,
                             bool *is_done)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    CUresult result = scope.cuda->cu.EventQuery((CUevent)event);
    *is_done = result == CUDA_SUCCESS;
    return vrk_cuda_leave(&scope, result == CUDA_ERROR_NOT_READY
                                      ? VRK_OK
                                      : vrk_cuda_check(scope.cuda, "cuEventQuery", result));
}

static vrk_status cuda_await(vrk_driver *driver, vrk_context *context, vrk_driver_event *event)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    return vrk_cuda_leave(&scope, VRK_CU(scope.cuda, EventSynchronize, (CUevent)event));
}

static vrk_status cuda_order_after(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                   vrk_driver_event *event)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    vrk_status status = check_not_capturing(scope.cuda, stream);
    if (status == VRK_OK) {
        status = VRK_CU(scope.cuda, StreamWaitEvent, stream, (CUevent)event, 0);
    }
    return vrk_cuda_leave(&scope, status);
}

static vrk_status cuda_synchronize(vrk_driver *driver, vrk_context *context)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    /* The legacy stream gives away the capture of any blocking stream, even one never shown us. */
    vrk_status status = check_not_capturing(scope.cuda, VRK_STREAM_LEGACY);
    if (status == VRK_OK) {
        status = vrk_cuda_check(scope.cuda, "cuCtxSynchronize", scope.cuda->cu.CtxSynchronize());
    }
    return vrk_cuda_leave(&scope, status);
}

void vrk_cuda_add_stream_ops(vrk_driver_ops *ops)
{
    ops->identify = cuda_identify;
    ops->resolve = cuda_resolve;
    ops->record = cuda_record;
    ops->query = cuda_query;
    ops->await = cuda_await;
    ops->order_after = cuda_order_after;
    ops->drop_event = cuda_drop_event;
    ops->synchronize = cuda_synchronize;
}
