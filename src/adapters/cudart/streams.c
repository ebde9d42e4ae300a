/* The runtime's calls about streams that change what a free may do. They are all passed on. */
#include "adapters/cudart/runtime.h"

enum {
    STREAM_NON_BLOCKING = 1
};

static atomic_int open_captures;

static int note_stream(int error, unsigned flags)
{
    if (!error && flags & STREAM_NON_BLOCKING) {
        vrk_runtime_start_waiting("made a non-blocking stream");
    }
    return error;
}

int vrk_serve_cudaStreamCreateWithFlags(vrk_stream *stream, unsigned flags)
{
    return note_stream(vrk_real_cudaStreamCreateWithFlags(stream, flags), flags);
}

int vrk_serve_cudaStreamCreateWithPriority(vrk_stream *stream, unsigned flags, int priority)
{
    return note_stream(vrk_real_cudaStreamCreateWithPriority(stream, flags, priority), flags);
}

/* No call of ours ever names the capturing stream, so the allocator has to be told. */
static bool suspend(void)
{
    vrk_runtime_start_waiting("captured a graph");
    return vrk_suspend_sync() == VRK_OK;
}

static int note_beginning(bool is_suspended, int error)
{
    if (is_suspended && error) {
        vrk_resume_sync();
    } else if (is_suspended) {
        open_captures++;
    }
    return error;
}

#define SERVE_BEGINNING(name, parameters, arguments)                    \
    int vrk_serve_##name parameters                                     \
    {                                                                   \
        bool is_suspended = suspend();                                  \
        return note_beginning(is_suspended, vrk_real_##name arguments); \
    }
SERVE_BEGINNING(cudaStreamBeginCapture, (vrk_stream stream, int mode), (stream, mode))
SERVE_BEGINNING(cudaStreamBeginCapture_ptsz, (vrk_stream stream, int mode), (stream, mode))
SERVE_BEGINNING(cudaStreamBeginCaptureToGraph, VRK_TO_GRAPH_PARAMETERS, VRK_TO_GRAPH_ARGUMENTS)
SERVE_BEGINNING(cudaStreamBeginCaptureToGraph_ptsz, VRK_TO_GRAPH_PARAMETERS, VRK_TO_GRAPH_ARGUMENTS)

static bool is_capturing(vrk_stream stream)
{
    int status = 0;
    return !vrk_real_cudaStreamIsCapturing(stream, &status) && status != 0;
}

/* Some errors end the capture and some leave it open, so the stream is asked. */
static int end_capture(int (*end)(vrk_stream, void **), vrk_stream stream, void **graph)
{
    bool was_capturing = is_capturing(stream);
    int error = end(stream, graph);
    if (was_capturing && (!error || !is_capturing(stream))) {
        /* The count is 0 if the capture began through the driver API. */
        int count = open_captures;
        while (count > 0 && !atomic_compare_exchange_weak(&open_captures, &count, count - 1)) {
        }
        if (count > 0) {
            vrk_resume_sync();
        }
    }
    return error;
}

int vrk_serve_cudaStreamEndCapture(vrk_stream stream, void **graph)
{
    return end_capture(vrk_real_cudaStreamEndCapture, stream, graph);
}

int vrk_serve_cudaStreamEndCapture_ptsz(vrk_stream stream, void **graph)
{
    return end_capture(vrk_real_cudaStreamEndCapture_ptsz, stream ? stream : VRK_STREAM_PER_THREAD,
                       graph);
}
