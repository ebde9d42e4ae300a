/* Events, which show how far a stream or a whole context has got. */
#include "driver/cuda/scope.h"

static void cuda_drop_event(vrk_driver *driver, vrk_context *context, vrk_driver_event *event)
{
    vrk_cuda_release(driver, context, VRK_CUDA_EVENT, (uintptr_t)event, 0);
}

static vrk_status make_event(vrk_driver *driver, vrk_context *context, vrk_driver_event **event)
{
    vrk_cuda_scope scope;
    CUevent made;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    VRK_TRY(
        vrk_cuda_leave(&scope, VRK_CU(scope.cuda, EventCreate, &made, CU_EVENT_DISABLE_TIMING)));
    *event = (vrk_driver_event *)made;
    return VRK_OK;
}

/* An event that was not recorded would report older work, or none, as finished. */
static vrk_status keep_if_recorded(vrk_driver *driver, vrk_context *context,
                                   vrk_driver_event **event, vrk_status status)
{
    if (status != VRK_OK) {
        cuda_drop_event(driver, context, *event);
        *event = NULL;
    }
    return status;
}

static vrk_status record_on(vrk_cuda *cuda, vrk_stream stream, vrk_stream_key identity,
                            CUevent event)
{
    VRK_TRY(vrk_cuda_check_not_capturing(cuda, stream));
    if (identity) {
        unsigned long long id;
        VRK_TRY(VRK_CU(cuda, StreamGetId, stream, &id));
        return vrk_cuda_key(id, VRK_KEY_NAMED) == identity
                   ? VRK_CU(cuda, EventRecord, event, stream)
                   : vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "the stream has been destroyed");
    }
    VRK_TRY(VRK_CU(cuda, EventRecord, event, stream));
    /* Another thread may have begun a capture just now, and querying its event would spoil it.
     * If that capture has ended too, the query only fails, and the fence proves nothing. */
    return vrk_cuda_check_not_capturing(cuda, stream);
}

static vrk_status cuda_record(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                              vrk_stream_key identity, vrk_driver_event **event)
{
    vrk_cuda_scope scope;
    VRK_TRY(*event ? VRK_OK : make_event(driver, context, event));
    vrk_status status = vrk_cuda_enter_stream(driver, context, stream, &scope);
    if (status == VRK_OK) {
        status = vrk_cuda_leave(&scope, record_on(scope.cuda, stream, identity, (CUevent)*event));
    }
    return keep_if_recorded(driver, context, event, status);
}

/* The legacy stream gives away the capture of any blocking stream, even one never shown us. */
VRK_INLINE vrk_status enter_unless_capturing(vrk_driver *driver, vrk_context *context,
                                             vrk_cuda_scope *scope)
{
    VRK_TRY(vrk_cuda_enter(driver, context, scope));
    vrk_status status = vrk_cuda_check_not_capturing(scope->cuda, VRK_STREAM_LEGACY);
    return status == VRK_OK ? VRK_OK : vrk_cuda_leave(scope, status);
}

static vrk_status cuda_record_all(vrk_driver *driver, vrk_context *context,
                                  vrk_driver_event **event)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    const vrk_cuda_context *own = vrk_cuda_context_of(context);
    vrk_cuda_scope scope;
    VRK_TRY(*event ? VRK_OK : make_event(driver, context, event));
    vrk_status status =
        cuda->cu.CtxRecordEvent_v12050
            ? enter_unless_capturing(driver, context, &scope)
            : vrk_fail(VRK_ERROR_NOT_SUPPORTED, "an event for a whole context needs CUDA 12.5");
    if (status == VRK_OK) {
        CUcontext handle = own->primary ? own->primary->handle : own->handle;
        status =
            vrk_cuda_leave(&scope, VRK_CU(cuda, CtxRecordEvent_v12050, handle, (CUevent)*event));
    }
    return keep_if_recorded(driver, context, event, status);
}

/* Of several events the newest is tried first, since it answers for all. */
static CUresult count_finished(const vrk_cuda_library *cu, vrk_driver_event *const *events,
                               size_t count, size_t *finished)
{
    CUresult result = count > 2 ? cu->EventQuery((CUevent)events[count - 1]) : CUDA_ERROR_NOT_READY;
    *finished = result == CUDA_SUCCESS ? count : 0;
    while (*finished < count &&
           (result = cu->EventQuery((CUevent)events[*finished])) == CUDA_SUCCESS) {
        ++*finished;
    }
    return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
}

static vrk_status cuda_query(vrk_driver *driver, vrk_context *context,
                             vrk_driver_event *const *events, size_t count, size_t *finished)
{
    vrk_cuda_scope scope;
    *finished = 0;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    CUresult result = count_finished(&scope.cuda->cu, events, count, finished);
    return vrk_cuda_leave(&scope, vrk_cuda_check(scope.cuda, "cuEventQuery", result));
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
    VRK_TRY(vrk_cuda_enter_stream(driver, context, stream, &scope));
    vrk_status status = vrk_cuda_check_not_capturing(scope.cuda, stream);
    if (status == VRK_OK) {
        status = VRK_CU(scope.cuda, StreamWaitEvent, stream, (CUevent)event, 0);
    }
    return vrk_cuda_leave(&scope, status);
}

static vrk_status cuda_synchronize(vrk_driver *driver, vrk_context *context)
{
    vrk_cuda_scope scope;
    VRK_TRY(enter_unless_capturing(driver, context, &scope));
    return vrk_cuda_leave(
        &scope, vrk_cuda_check(scope.cuda, "cuCtxSynchronize", scope.cuda->cu.CtxSynchronize()));
}

void vrk_cuda_add_event_ops(vrk_driver_ops *ops)
{
    ops->record = cuda_record;
    ops->record_all = cuda_record_all;
    ops->query = cuda_query;
    ops->await = cuda_await;
    ops->order_after = cuda_order_after;
    ops->drop_event = cuda_drop_event;
    ops->synchronize = cuda_synchronize;
}
