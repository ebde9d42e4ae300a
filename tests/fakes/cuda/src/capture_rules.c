/* The calls that a capture forbids. */
#include "capture.h"

typedef bool (*Forbids)(const Capture *capture, const Context *context);

CUresult spoil_capture(Capture *capture, CUresult result, const char *reason)
{
    capture->invalidated = true;
    return VIOLATION(CAPTURE_RULE, result, "%s", reason);
}

static CUresult check_all(Forbids forbids, const Context *context, CUresult error,
                          const char *reason)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < captures.count; i++) {
        if (forbids(captures.items[i], context)) {
            result = spoil_capture(captures.items[i], error, reason);
        }
    }
    return result;
}

static bool has_stream(const Capture *capture, const Context *context, bool blocking_only)
{
    for (size_t i = 0; i < capture->branches.count; i++) {
        const Stream *stream = capture->branches.items[i].stream;
        if (stream && context_covers(context, stream->context) &&
            (stream->blocking || !blocking_only)) {
            return true;
        }
    }
    return false;
}

static bool has_any_stream(const Capture *capture, const Context *context)
{
    return has_stream(capture, context, false);
}

static bool has_blocking_stream(const Capture *capture, const Context *context)
{
    return has_stream(capture, context, true);
}

static bool began_on_this_thread(const Capture *capture, const Context *context)
{
    (void)context;
    return capture->thread_id == this_thread.id;
}

static bool bars_unsafe_calls(const Capture *capture, const Context *context)
{
    if (this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) {
        return false;
    }
    if (began_on_this_thread(capture, context)) {
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

bool blocking_stream_captures(const Context *context)
{
    for (size_t i = 0; i < captures.count; i++) {
        if (has_blocking_stream(captures.items[i], context)) {
            return true;
        }
    }
    return false;
}

void abandon_captures(const Context *context)
{
    for (size_t i = 0; i < captures.count; i++) {
        if (has_any_stream(captures.items[i], context)) {
            captures.items[i]->invalidated = true;
        }
    }
}

CUresult check_unsafe_call(void)
{
    return check_all(bars_unsafe_calls, NULL, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "potentially unsafe during a capture, and the thread is not in relaxed mode");
}

CUresult check_unmap_allowed(void)
{
    if (!config.unmap_spoils_capture) {
        return CUDA_SUCCESS;
    }
    return check_all(began_on_this_thread, NULL, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "must wait until this thread's capture has ended");
}

CUresult check_context_not_capturing(const Context *context)
{
    return check_all(has_any_stream, context, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "a stream of the context is capturing");
}

CUresult check_legacy_use(const Stream *stream)
{
    if (stream->kind != LEGACY_STREAM) {
        return CUDA_SUCCESS;
    }
    return check_all(has_blocking_stream, stream->context, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                     "the legacy stream is used while a blocking stream captures");
}

CUresult check_stream_not_capturing(const Stream *stream)
{
    if (!stream->capture) {
        return CUDA_SUCCESS;
    }
    return spoil_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                         "the stream is capturing");
}

CUresult check_identity_query(const Stream *stream)
{
    bool relaxed = this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                   (stream->capture && stream->capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    if (config.capture_queries == FAKE_CUDA_QUERIES_ALLOWED ||
        (config.capture_queries == FAKE_CUDA_QUERIES_NEED_RELAXED_MODE && relaxed)) {
        return CUDA_SUCCESS;
    }
    TRY(check_legacy_use(stream));
    return check_stream_not_capturing(stream);
}

CUresult check_event_not_captured(const Event *event)
{
    if (!event->capture_id) {
        return CUDA_SUCCESS;
    }
    Capture *capture = find_capture(event->capture_id);
    if (capture) {
        capture->invalidated = true;
    } else if (config.forgives_ended_captures) {
        return CUDA_ERROR_CAPTURED_EVENT;
    }
    return VIOLATION(CAPTURE_RULE, CUDA_ERROR_CAPTURED_EVENT,
                     "the event was last recorded in a capture");
}
