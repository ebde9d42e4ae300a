/* Events. A record is a copy of the stream's clock. */
#include "capture.h"
#include "variants.h"

Table events = {.tag = 4};

static void destroy_event(Event *event)
{
    table_remove(&events, (uintptr_t)event->handle);
    CLEAR(event->clock);
    free(event);
}

void destroy_events(const Context *context)
{
    for (size_t i = 0; i < events.slots.count; i++) {
        Event *event = events.slots.items[i];
        if (event && context_covers(context, event->context)) {
            destroy_event(event);
        }
    }
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    ENTER(cuEventCreate);
    REQUIRE(phEvent &&
            Flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS));
    Context *context;
    TRY(current_context(&context));
    Event *event = allocate_zeroed(sizeof *event);
    event->context = context;
    event->timed = !(Flags & CU_EVENT_DISABLE_TIMING);
    *phEvent = event->handle = (CUevent)table_add(&events, event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent hEvent)
{
    ENTER(cuEventDestroy);
    Event *event;
    FIND(event, events, hEvent);
    destroy_event(event);
    return CUDA_SUCCESS;
}

static void start_record(Event *event)
{
    event->clock.count = 0;
    event->queries = 0;
    event->capture_id = 0;
    event->recorded_ns = event->timed ? now_ns() : 1;
}

void record_event(Event *event, Stream *stream)
{
    if (config.events_lag) {
        Work *marker;
        enqueue(stream, &(Action){.kind = MARKER}, &marker);
    }
    order_with_legacy_stream(stream);
    start_record(event);
    clock_merge(&event->clock, &stream->clock);
}

static bool can_record(const Event *event, const Context *context)
{
    return event->context == context ||
           (config.green_shares_events && event->context->owner == context->owner);
}

static CUresult record(CUevent event_handle, CUstream stream_handle, unsigned flags)
{
    limit_pending_work();
    Event *event;
    Stream *stream;
    FIND(event, events, event_handle);
    TRY(find_stream(stream_handle, &stream));
    if (!can_record(event, stream->context)) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    TRY(check_legacy_use(stream));
    REQUIRE(flags == 0 || (flags == CU_EVENT_RECORD_EXTERNAL && stream->capture));
    if (flags) {
        return capture_action(stream, &(Action){.kind = EXTERNAL_RECORD, .event = event_handle});
    }
    if (stream->capture) {
        return capture_record(stream, event);
    }
    record_event(event, stream);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    ENTER(cuEventRecord);
    return record(hEvent, hStream, 0);
}

CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned flags)
{
    ENTER(cuEventRecordWithFlags);
    return record(hEvent, hStream, flags);
}

CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent)
{
    ENTER(cuCtxRecordEvent);
    Context *context;
    Event *event;
    TRY(find_context(hCtx, &context));
    FIND(event, events, hEvent);
    if (!can_record(event, context)) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    TRY(check_context_not_capturing(context));
    start_record(event);
    add_context_work(&event->clock, context);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    ENTER(cuStreamWaitEvent);
    Event *event;
    Stream *stream;
    FIND(event, events, hEvent);
    TRY(use_stream(hStream, &stream));
    REQUIRE(Flags == 0 || (Flags == CU_EVENT_WAIT_EXTERNAL && stream->capture));
    if (Flags) {
        return capture_action(stream, &(Action){.kind = EXTERNAL_WAIT, .event = hEvent});
    }
    if (stream->capture || event->capture_id) {
        return capture_wait(stream, event);
    }
    order_with_legacy_stream(stream);
    clock_merge(&stream->clock, &event->clock);
    return CUDA_SUCCESS;
}

static CUresult find_to_observe(CUevent handle, Event **event)
{
    FIND(*event, events, handle);
    return check_event_not_captured(*event);
}

CUresult cuEventQuery(CUevent hEvent)
{
    ENTER(cuEventQuery);
    Event *event;
    TRY(find_to_observe(hEvent, &event));
    return poll_clock(&event->clock, ++event->queries);
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    ENTER(cuEventSynchronize);
    Event *event;
    TRY(find_to_observe(hEvent, &event));
    return wait_for(&event->clock);
}

/* Work takes no time here, so this is the host's time between the two records. */
CUresult cuEventElapsedTime_v2(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    ENTER(cuEventElapsedTime);
    REQUIRE(pMilliseconds);
    Event *start;
    Event *end;
    TRY(find_to_observe(hStart, &start));
    TRY(find_to_observe(hEnd, &end));
    if (!start->timed || !end->timed || !start->recorded_ns || !end->recorded_ns) {
        return VIOLATION(BAD_ARGUMENT, CUDA_ERROR_INVALID_HANDLE,
                         "needs two timed, recorded events");
    }
    if (!clock_settle(&start->clock) || !clock_settle(&end->clock)) {
        return CUDA_ERROR_NOT_READY;
    }
    *pMilliseconds = (float)(int64_t)(end->recorded_ns - start->recorded_ns) / 1e6F;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    return cuEventElapsedTime_v2(milliseconds, start, end);
}
