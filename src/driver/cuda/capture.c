/* Learning when a capture ends, and when its graph does, without keeping the caller's stream. */
#include "driver/cuda/scope.h"

vrk_status vrk_cuda_ask_capture(vrk_cuda *cuda, vrk_stream stream, vrk_stream_facts *facts)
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

static vrk_status cuda_ask_capture(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                   vrk_stream_facts *facts)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter_stream(driver, context, stream, &scope));
    return vrk_cuda_leave(&scope, vrk_cuda_ask_capture(scope.cuda, stream, facts));
}

/* Captures an event on the stream, which adds nothing to the graph. VRK_ERROR_INVALID_DEVICE means
 * that the stream is in another context. The caller releases the event, if it is set. */
static vrk_status capture_event(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                CUevent *event)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    VRK_TRY(
        vrk_cuda_leave(&scope, VRK_CU(scope.cuda, EventCreate, event, CU_EVENT_DISABLE_TIMING)));
    VRK_TRY(vrk_cuda_enter_stream(driver, context, stream, &scope));
    CUresult result = scope.cuda->cu.EventRecord(*event, stream);
    return vrk_cuda_leave(
        &scope,
        result == CUDA_ERROR_INVALID_HANDLE
            ? vrk_fail(VRK_ERROR_INVALID_DEVICE,
                       "a stream first seen during its capture must be on the current device")
            : vrk_cuda_check(scope.cuda, "cuEventRecord", result));
}

static void release_event(vrk_driver *driver, vrk_context *context, CUevent event)
{
    if (event) {
        vrk_cuda_release(driver, context, VRK_CUDA_EVENT, (uintptr_t)event, 0);
    }
}

static vrk_status try_context(vrk_cuda *cuda, vrk_stream stream, vrk_context *context)
{
    CUevent event = NULL;
    vrk_status status = capture_event(&cuda->driver, context, stream, &event);
    release_event(&cuda->driver, context, event);
    return status == VRK_ERROR_CONTEXT_LOST ? VRK_ERROR_INVALID_DEVICE : status;
}

/* On some drivers, asking a capturing stream for its context spoils the capture. But only its own
 * context's events can be recorded on it. Primary contexts are tried first, since another might
 * have been destroyed without our knowing, and a new one is made only as a last resort. */
vrk_status vrk_cuda_capturing_context(vrk_cuda *cuda, vrk_stream stream, int device,
                                      vrk_context **context)
{
    CUcontext current;
    vrk_status status = VRK_ERROR_INVALID_DEVICE;
    VRK_TRY(VRK_CU(cuda, CtxGetCurrent, &current));
    if (current && vrk_cuda_default_context(cuda, VRK_DEVICE_OF_STREAM, context) == VRK_OK) {
        status = try_context(cuda, stream, *context);
    }
    for (int wants_primary = 1; wants_primary >= 0; wants_primary--) {
        for (vrk_cuda_context *known = cuda->newest_context;
             known && status == VRK_ERROR_INVALID_DEVICE; known = known->older) {
            *context = &known->base;
            status = known->base.is_primary == wants_primary ? try_context(cuda, stream, *context)
                                                             : status;
        }
    }
    if (status != VRK_ERROR_INVALID_DEVICE) {
        return status;
    }
    VRK_TRY(vrk_cuda_default_context(cuda, device, context));
    return try_context(cuda, stream, *context);
}

/* The probe is a stream of ours, forked from the capture as NCCL forks its own. With no
 * dependencies it need not join back, yet it stays in capture mode until the capture ends. */
static vrk_status fork_probe(vrk_cuda *cuda, CUevent event, vrk_capture_probe **probe,
                             vrk_stream_key *newest)
{
    CUstream forked;
    unsigned long long id;
    VRK_TRY(VRK_CU(cuda, StreamCreate, &forked, CU_STREAM_NON_BLOCKING));
    *probe = (vrk_capture_probe *)forked;
    VRK_TRY(VRK_CU(cuda, StreamGetId, forked, &id));
    *newest = vrk_cuda_key(id, VRK_KEY_NAMED);
    VRK_TRY(VRK_CU(cuda, StreamWaitEvent, forked, event, 0));
    return VRK_CU(cuda, StreamUpdateCaptureDependencies, forked, NULL, 0,
                  CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static vrk_status cuda_join_capture(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                    vrk_capture_probe **probe, vrk_stream_key *newest)
{
    vrk_cuda_scope scope;
    CUevent event = NULL;
    vrk_status status = capture_event(driver, context, stream, &event);
    if (status == VRK_OK && (status = vrk_cuda_enter(driver, context, &scope)) == VRK_OK) {
        status = vrk_cuda_leave(&scope, fork_probe(scope.cuda, event, probe, newest));
    }
    release_event(driver, context, event);
    return status;
}

static vrk_status cuda_ask_probe(vrk_driver *driver, vrk_context *context, vrk_capture_probe *probe,
                                 bool *is_open)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter_stream(driver, context, (vrk_stream)probe, &scope));
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    vrk_status status = VRK_CU(scope.cuda, StreamIsCapturing, (CUstream)probe, &capture);
    *is_open = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    return vrk_cuda_leave(&scope, status);
}

static void cuda_drop_probe(vrk_driver *driver, vrk_context *context, vrk_capture_probe *probe)
{
    vrk_cuda_release(driver, context, VRK_CUDA_STREAM, (uintptr_t)probe, 0);
}

/* Runs on a driver thread, where it may neither block nor call CUDA. */
static void CUDA_CB raise_flag(void *flag)
{
    atomic_store((atomic_bool *)flag, true);
}

static vrk_status cuda_watch_graph(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                   atomic_bool *is_gone)
{
    vrk_cuda_scope scope;
    vrk_status status = vrk_cuda_enter_stream(driver, context, stream, &scope);
    if (status != VRK_OK) {
        raise_flag(is_gone);
        return status;
    }
    CUstreamCaptureStatus capture;
    CUgraph graph = NULL;
    CUuserObject object = NULL;
    status = VRK_CU(scope.cuda, StreamGetCaptureInfo, stream, &capture, NULL, &graph, NULL, NULL);
    if (status == VRK_OK && capture != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        status = vrk_fail(VRK_ERROR_CAPTURE, "the capture on this stream has failed or ended");
    }
    if (status == VRK_OK && (status = vrk_cuda_relax(&scope)) == VRK_OK) {
        status = VRK_CU(scope.cuda, UserObjectCreate, &object, is_gone, raise_flag, 1,
                        CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    }
    if (status != VRK_OK) {
        raise_flag(is_gone);
        return vrk_cuda_leave(&scope, status);
    }
    status = VRK_CU(scope.cuda, GraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (status != VRK_OK) {
        vrk_cuda_release(driver, context, VRK_CUDA_USER_OBJECT, (uintptr_t)object, 0);
    }
    return vrk_cuda_leave(&scope, status);
}

void vrk_cuda_add_capture_ops(vrk_driver_ops *ops)
{
    ops->ask_capture = cuda_ask_capture;
    ops->join_capture = cuda_join_capture;
    ops->ask_probe = cuda_ask_probe;
    ops->drop_probe = cuda_drop_probe;
    ops->watch_graph = cuda_watch_graph;
}
