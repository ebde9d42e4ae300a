/* Showing the program's captures to the allocator, so that it never synchronises their devices.
 *
 * No allocation of ours names a capturing stream, so each is named here as it enters a capture.
 * From then on the allocator watches that device alone, and learns of the end by itself, whoever
 * brings it about. Until then, every device is kept from being synchronised. */
#include "adapters/cudart/runtime.h"

#include <pthread.h>
#include <vramkeep/watch.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int open_captures; /* too high if one was ended out of our sight */
static bool stays_suspended;     /* for a capture that the allocator could not watch */

static bool is_capturing(vrk_stream stream)
{
    int status = 0;
    return !vrk_real_cuStreamIsCapturing(stream, &status) && status != 0;
}

/* Any call would do that names the stream and allocates nothing. */
static bool show(vrk_stream stream)
{
    size_t unused;
    return vrk_get_largest_allocation(stream, &unused) == VRK_OK;
}

/* The stream is shown now too, since its device may be hard to learn once it captures. */
static bool before_entering(vrk_stream stream)
{
    bool is_suspended = vrk_suspend_sync() == VRK_OK;
    if (is_suspended) {
        show(stream);
    }
    return is_suspended;
}

static void after_entering(vrk_stream stream, bool has_entered)
{
    bool resumes = !has_entered || show(stream);
    if (!resumes) {
        pthread_mutex_lock(&mutex);
        resumes = stays_suspended || open_captures == 0;
        stays_suspended |= !resumes;
        pthread_mutex_unlock(&mutex);
    }
    if (resumes) {
        vrk_resume_sync();
    }
}

static void note_end(void)
{
    pthread_mutex_lock(&mutex);
    /* The count is 0 already if the capture began out of our sight. */
    if (open_captures > 0 && --open_captures == 0 && stays_suspended) {
        stays_suspended = false;
        vrk_resume_sync();
    }
    pthread_mutex_unlock(&mutex);
}

#define SERVE_BEGINNING(name, null_stream, parameters, arguments) \
    int vrk_serve_##name parameters                               \
    {                                                             \
        stream = stream ? stream : (null_stream);                 \
        vrk_runtime_start_waiting("captured a graph");            \
        bool is_suspended = before_entering(stream);              \
        int error = vrk_real_##name arguments;                    \
        open_captures += !error;                                  \
        if (is_suspended) {                                       \
            after_entering(stream, !error);                       \
        }                                                         \
        return error;                                             \
    }

/* A wait for a captured event draws the stream into the capture, and so perhaps another device. */
static int wait_for_event(int (*wait)(vrk_stream, void *, unsigned), vrk_stream stream, void *event,
                          unsigned flags)
{
    int devices;
    bool is_suspended = open_captures > 0 && vrk_device_count(&devices) == VRK_OK && devices > 1 &&
                        stream && stream != VRK_STREAM_LEGACY && !is_capturing(stream) &&
                        before_entering(stream);
    int error = wait(stream, event, flags);
    if (is_suspended) {
        after_entering(stream, is_capturing(stream));
    }
    return error;
}

#define SERVE_WAIT(name, null_stream, parameters, arguments)                                   \
    int vrk_serve_##name(vrk_stream stream, void *event, unsigned flags)                       \
    {                                                                                          \
        return wait_for_event(vrk_real_##name, stream ? stream : (null_stream), event, flags); \
    }

/* Some errors end the capture and some leave it open, so the stream is asked. */
static int end_capture(int (*end)(vrk_stream, void *), vrk_stream stream, void *graph)
{
    bool was_capturing = is_capturing(stream);
    int error = end(stream, graph);
    if (was_capturing && (!error || !is_capturing(stream))) {
        note_end();
    }
    return error;
}

#define SERVE_END(name, null_stream, parameters, arguments)                          \
    int vrk_serve_##name(vrk_stream stream, void *graph)                             \
    {                                                                                \
        return end_capture(vrk_real_##name, stream ? stream : (null_stream), graph); \
    }

/* The two forms of a call differ in what the null stream means. */
#define BOTH_FORMS(X, name, parameters, arguments) \
    X(name, NULL, parameters, arguments)           \
    X(name##_ptsz, VRK_STREAM_PER_THREAD, parameters, arguments)

VRK_RUNTIME_BEGINNINGS(BOTH_FORMS, SERVE_BEGINNING)
VRK_DRIVER_BEGINNINGS(BOTH_FORMS, SERVE_BEGINNING)
BOTH_FORMS(SERVE_WAIT, cudaStreamWaitEvent, , )
BOTH_FORMS(SERVE_WAIT, cuStreamWaitEvent, , )
BOTH_FORMS(SERVE_END, cudaStreamEndCapture, , )
BOTH_FORMS(SERVE_END, cuStreamEndCapture, , )
