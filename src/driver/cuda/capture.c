/* Learning when a capture ends, and when its graph does, without keeping the caller's stream. */
#include "driver/cuda/internal.h"

/* The probe is a stream of ours, forked from the capture and joined back with no work between.
 * That adds nothing to the graph, yet the stream stays in capture mode until the capture ends. */
static vrk_status fork_and_join(vrk_cuda *cuda, vrk_stream stream, CUevent event,
                                vrk_capture_probe **probe)
{
    CUresult result = cuda->cu.EventRecord(event, stream);
    if (result == CUDA_ERROR_INVALID_HANDLE) {
        return vrk_fail(VRK_ERROR_INVALID_DEVICE,
                        "a stream first seen during its capture must be on the current device");
    }
    VRK_TRY(vrk_cuda_check(cuda, "cuEventRecord", result));
    CUstream forked;
    VRK_TRY(VRK_CU(cuda, StreamCreate, &forked, CU_STREAM_NON_BLOCKING));
    *probe = (vrk_capture_probe *)forked;
    VRK_TRY(VRK_CU(cuda, StreamWaitEvent, forked, event, 0));
    VRK_TRY(VRK_CU(cuda, EventRecord, event, forked));
    return VRK_CU(cuda, StreamWaitEvent, stream, event, 0);
}

static vrk_status cuda_join_capture(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                    vrk_capture_probe **probe)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    CUevent event;
    vrk_status status = VRK_CU(scope.cuda, EventCreate, &event, CU_EVENT_DISABLE_TIMING);
    if (status == VRK_OK) {
        status = fork_and_join(scope.cuda, stream, event, probe);
        vrk_cuda_release(driver, context, VRK_CUDA_EVENT, (uintptr_t)event, 0);
    }
    return vrk_cuda_leave(&scope, status);
}

static vrk_status cuda_ask_probe(vrk_driver *driver, vrk_context *context, vrk_capture_probe *probe,
                                 bool *is_open)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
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
    vrk_status status = vrk_cuda_enter(driver, context, &scope);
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
    if (status == VRK_OK) {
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
    ops->join_capture = cuda_join_capture;
    ops->ask_probe = cuda_ask_probe;
    ops->drop_probe = cuda_drop_probe;
    ops->watch_graph = cuda_watch_graph;
}
