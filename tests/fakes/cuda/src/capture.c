/* Beginning, joining and ending captures. */
#include "capture.h"
#include "variants.h"

Captures captures;

static uint64_t last_capture_id;

Capture *find_capture(uint64_t id)
{
    for (size_t i = 0; i < captures.count; i++) {
        if (captures.items[i]->id == id) {
            return captures.items[i];
        }
    }
    return NULL;
}

static void join(Capture *capture, Stream *stream)
{
    if (capture->branches.count == MAX_BRANCHES) {
        die("a capture can have at most %d streams", MAX_BRANCHES);
    }
    stream->capture = capture;
    stream->branch = capture->branches.count;
    PUSH(capture->branches, (Branch){.stream = stream});
}

static Branch *branch_of(const Stream *stream)
{
    return &stream->capture->branches.items[stream->branch];
}

static CUresult check_valid(const Capture *capture)
{
    return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

static void end(Capture *capture, bool keep_graph)
{
    for (size_t i = 0; i < capture->branches.count; i++) {
        if (capture->branches.items[i].stream) {
            capture->branches.items[i].stream->capture = NULL;
        }
    }
    for (size_t i = 0; i < captures.count; i++) {
        if (captures.items[i] == capture) {
            captures.items[i] = captures.items[--captures.count];
        }
    }
    capture->graph->capturing = false;
    if (!keep_graph && !capture->graph->parent) {
        destroy_graph(&graphs, capture->graph);
    }
    CLEAR(capture->branches);
    free(capture);
}

void leave_capture(Stream *stream)
{
    if (stream->capture && stream->branch == 0) {
        end(stream->capture, false);
    } else if (stream->capture) {
        branch_of(stream)->stream = NULL;
        stream->capture = NULL;
    }
}

CUresult capture_action(Stream *stream, const Action *action)
{
    TRY(check_valid(stream->capture));
    Task node;
    TRY(prepare_task(&node, action, stream->context));
    Recording *recording = stream->capture->graph->recording;
    uint32_t *steps = branch_of(stream)->clock.steps;
    steps[stream->branch]++;
    branch_of(stream)->emptied = false;
    track_captured(&node.written, recording, stream->branch, steps);
    track_captured(&node.read, recording, stream->branch, steps);
    PUSH(recording->nodes, node);
    return CUDA_SUCCESS;
}

CUresult capture_record(Stream *stream, Event *event)
{
    TRY(check_valid(stream->capture));
    event->clock.count = 0;
    event->capture_id = stream->capture->id;
    event->branch = stream->branch;
    event->capture_clock = branch_of(stream)->clock;
    return CUDA_SUCCESS;
}

CUresult capture_wait(Stream *stream, const Event *event)
{
    Capture *own = stream->capture;
    Capture *source = find_capture(event->capture_id);
    if (own) {
        TRY(check_valid(own));
    }
    if (own && !source) {
        bool never_recorded = !event->recorded_ns && !event->capture_id;
        return never_recorded ? CUDA_SUCCESS
                              : spoil_capture(own, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                                              "the event was recorded outside the capture");
    }
    if (!source) {
        return check_event_not_captured(event);
    }
    TRY(check_valid(source));
    if (own && own != source) {
        source->invalidated = true;
        return spoil_capture(own, CUDA_ERROR_STREAM_CAPTURE_MERGE,
                             "the event belongs to another capture");
    }
    if (stream->kind == LEGACY_STREAM) {
        return spoil_capture(source, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                             "the legacy stream cannot join a capture");
    }
    if (!own) {
        join(source, stream);
    }
    branch_of(stream)->emptied = false;
    uint32_t *steps = branch_of(stream)->clock.steps;
    for (size_t i = 0; i < source->branches.count; i++) {
        if (steps[i] < event->capture_clock.steps[i]) {
            steps[i] = event->capture_clock.steps[i];
        }
    }
    if (event->branch != stream->branch) {
        source->branches.items[event->branch].awaited = true;
    }
    return CUDA_SUCCESS;
}

/* NULL stands for a new graph. */
static CUresult begin(CUstream hStream, Graph *graph, CUstreamCaptureMode mode)
{
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    Stream *stream;
    TRY(find_stream(hStream, &stream));
    if (stream->kind == LEGACY_STREAM) {
        return VIOLATION(CAPTURE_RULE, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                         "the legacy stream cannot be captured");
    }
    if (stream->capture) {
        return VIOLATION(CAPTURE_RULE, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    }
    Capture *capture = allocate_zeroed(sizeof *capture);
    *capture = (Capture){.id = ++last_capture_id,
                         .thread_id = this_thread.id,
                         .mode = mode,
                         .graph = graph ? graph : new_graph()};
    capture->graph->capturing = true;
    join(capture, stream);
    PUSH(captures, capture);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream hStream, CUstreamCaptureMode mode)
{
    ENTER(cuStreamBeginCapture);
    return begin(hStream, NULL, mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream hStream, CUgraph hGraph,
                                     const CUgraphNode *dependencies,
                                     const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                     CUstreamCaptureMode mode)
{
    ENTER(cuStreamBeginCaptureToGraph);
    REQUIRE(!dependencies && !dependencyData && numDependencies == 0);
    Graph *graph;
    TRY(find_complete_graph(hGraph, &graph));
    if (graph->recording->references > 1) {
        die("capturing into a graph that has copies is not modelled");
    }
    return begin(hStream, graph, mode);
}

static CUresult check_joined(Capture *capture)
{
    const Branch *branches = capture->branches.items;
    for (size_t i = 1; i < capture->branches.count; i++) {
        bool joined =
            branches[i].awaited && branches[0].clock.steps[i] >= branches[i].clock.steps[i];
        if (!joined && !branches[i].emptied) {
            return spoil_capture(capture, CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                                 "a forked stream was not joined back");
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    ENTER(cuStreamEndCapture);
    REQUIRE(phGraph);
    *phGraph = NULL;
    Stream *stream;
    TRY(find_stream(hStream, &stream));
    Capture *capture = stream->capture;
    if (!capture) {
        return VIOLATION(CAPTURE_RULE, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    }
    if (stream->branch != 0) {
        return spoil_capture(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                             "the capture began on another stream");
    }
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread_id != this_thread.id) {
        return spoil_capture(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                             "the capture began on another thread");
    }
    CUresult result = capture->invalidated ? check_valid(capture) : check_joined(capture);
    if (result == CUDA_SUCCESS) {
        *phGraph = (CUgraph)capture->graph->handle;
    }
    end(capture, result == CUDA_SUCCESS);
    return result;
}

static CUresult describe(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                         CUgraph *graph)
{
    REQUIRE(status);
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (stream->kind == LEGACY_STREAM && blocking_stream_captures(stream->context)) {
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    const Capture *capture = stream->capture;
    bool active = capture && !capture->invalidated;
    if (active) {
        *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    } else {
        *status = capture ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_NONE;
    }
    if (id) {
        *id = active ? capture->graph->id : 0;
    }
    if (graph) {
        *graph = active ? (CUgraph)capture->graph->handle : NULL;
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    ENTER(cuStreamIsCapturing);
    return describe(hStream, captureStatus, NULL, NULL);
}

/* Nodes have no handles here, so the list of dependencies is always empty. */
CUresult cuStreamGetCaptureInfo_v3(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                   cuuint64_t *id_out, CUgraph *graph_out,
                                   const CUgraphNode **dependencies_out,
                                   const CUgraphEdgeData **edgeData_out,
                                   size_t *numDependencies_out)
{
    ENTER(cuStreamGetCaptureInfo);
    if (dependencies_out) {
        *dependencies_out = NULL;
    }
    if (edgeData_out) {
        *edgeData_out = NULL;
    }
    if (numDependencies_out) {
        *numDependencies_out = 0;
    }
    return describe(hStream, captureStatus_out, id_out, graph_out);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
{
    return cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, NULL, count);
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)
{
    return cuStreamGetCaptureInfo_v3(stream, status, id, NULL, NULL, NULL, NULL);
}

/* Only the empty list is modelled. The stream's own nodes stay in order, being counted. */
CUresult cuStreamUpdateCaptureDependencies_v2(CUstream hStream, CUgraphNode *dependencies,
                                              const CUgraphEdgeData *dependencyData,
                                              size_t numDependencies, unsigned flags)
{
    ENTER(cuStreamUpdateCaptureDependencies);
    (void)dependencies;
    REQUIRE(!dependencyData && numDependencies == 0);
    REQUIRE(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    Stream *stream;
    TRY(find_stream(hStream, &stream));
    if (!stream->capture) {
        return CUDA_ERROR_ILLEGAL_STATE;
    }
    TRY(check_valid(stream->capture));
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) {
        Branch *branch = branch_of(stream);
        uint32_t own_steps = branch->clock.steps[stream->branch];
        branch->clock = (CaptureClock){0};
        branch->clock.steps[stream->branch] = own_steps;
        branch->emptied = true;
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count,
                                           unsigned flags)
{
    return cuStreamUpdateCaptureDependencies_v2(stream, nodes, NULL, count, flags);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER(cuThreadExchangeStreamCaptureMode);
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = this_thread.capture_mode;
    this_thread.capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
