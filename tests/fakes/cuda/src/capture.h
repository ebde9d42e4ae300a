/* Stream capture, and the rules that it puts on other calls. */
#ifndef FAKE_CUDA_CAPTURE_H
#define FAKE_CUDA_CAPTURE_H

#include "graphs.h"

/* One stream's part in a capture. */
typedef struct {
    Stream *stream; /* NULL once destroyed */
    CaptureClock clock;
    bool awaited; /* another branch has waited for it */
    bool emptied; /* it depends on nothing, so it need not join back */
} Branch;

struct Capture {
    uint64_t id;
    uint64_t thread_id;
    CUstreamCaptureMode mode;
    bool invalidated;
    Graph *graph;
    VECTOR(Branch) branches; /* the first is where it began */
};

typedef VECTOR(Capture *) Captures;
extern Captures captures;

Capture *find_capture(uint64_t id);
CUresult capture_action(Stream *stream, const Action *action);
CUresult capture_record(Stream *stream, Event *event);
CUresult capture_wait(Stream *stream, const Event *event);
void leave_capture(Stream *stream);
void abandon_captures(const Context *context);

/* Invalidates the capture, reports the reason and returns `result`. */
CUresult spoil_capture(Capture *capture, CUresult result, const char *reason);
bool blocking_stream_captures(const Context *context);

/* Each of these spoils the captures that the call is not allowed in. */
CUresult check_unsafe_call(void);
CUresult check_unmap_allowed(void);
CUresult check_context_not_capturing(const Context *context);
CUresult check_legacy_use(const Stream *stream);
CUresult check_stream_not_capturing(const Stream *stream);
CUresult check_identity_query(const Stream *stream);
CUresult check_event_not_captured(const Event *event);

#endif
