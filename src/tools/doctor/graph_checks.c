/* The library allocating during captures. */
#include "tools/doctor/checks.h"

/* Captures work that fills `result` by way of a scratch block. */
static vrk_status capture_work(vrk_probe_env *env, void *result, unsigned char value,
                               void **scratch)
{
    VRK_TRY(vrk_doctor_allocate(env, scratch, BLOCK, value));
    DRIVER(MemcpyDtoDAsync(at(result), at(*scratch), BLOCK, env->stream));
    LIBRARY(vrk_free(*scratch));
    return VRK_OK;
}

/* The graph should fill results[i] with 0x21 + i. It is destroyed, and the results are freed. */
static vrk_status launch_and_verify(vrk_probe_env *env, CUgraph graph, void **results, size_t count)
{
    void *bystander;
    CUgraphExec executable;
    DRIVER(GraphInstantiateWithFlags(&executable, graph, 0));
    DRIVER(GraphDestroy(graph));
    /* Time enough for a destructor that comes too early to do harm. */
    vrk_doctor_sleep_ms(10);
    LIBRARY(vrk_empty_cache());
    VRK_TRY(vrk_doctor_allocate(env, &bystander, BLOCK, 0x2F));
    DRIVER(GraphLaunch(executable, env->stream));
    for (size_t i = 0; i < count; i++) {
        VRK_TRY(vrk_doctor_verify(env, results[i], BLOCK, (unsigned char)(0x21 + i),
                                  "a graph's result"));
    }
    VRK_TRY(vrk_doctor_verify(env, bystander, BLOCK, 0x2F, "a block allocated after a capture"));
    DRIVER(GraphExecDestroy(executable));
    for (size_t i = 0; i < count; i++) {
        LIBRARY(vrk_free(results[i]));
    }
    LIBRARY(vrk_free(bystander));
    return vrk_doctor_expect_released(env);
}

static vrk_status check_graphs(vrk_probe_env *env)
{
    for (CUstreamCaptureMode mode = 0; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++) {
        void *result, *scratch;
        CUgraph graph;
        VRK_TRY(vrk_doctor_allocate(env, &result, BLOCK, 0x20));
        DRIVER(StreamBeginCapture(env->stream, mode));
        VRK_TRY(capture_work(env, result, 0x21, &scratch));
        DRIVER(StreamEndCapture(env->stream, &graph));
        VRK_TRY(launch_and_verify(env, graph, &result, 1));
    }
    return VRK_OK;
}

/* Forks the other stream into a new capture, and leaves it depending on nothing, as NCCL does. */
static vrk_status begin_with_fork(vrk_probe_env *env, CUevent event, CUdeviceptr block)
{
    CUstreamCaptureStatus status;
    DRIVER(StreamBeginCapture(env->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    DRIVER(MemsetD8Async(block, 0, BLOCK, env->stream));
    DRIVER(cu.EventRecord(event, env->stream));
    DRIVER(cu.StreamWaitEvent(env->other_stream, event, 0));
    DRIVER(StreamUpdateCaptureDependencies(env->other_stream, NULL, 0,
                                           CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    DRIVER(MemsetD8Async(block, 1, BLOCK, env->stream));
    DRIVER(cu.StreamIsCapturing(env->other_stream, &status));
    EXPECT(status == CU_STREAM_CAPTURE_STATUS_ACTIVE,
           "the stream left the capture early, so allocating during a capture is not safe here");
    return VRK_OK;
}

/* The library learns that a capture has ended from such a stream: see driver/cuda/capture.c. */
static vrk_status check_fork(vrk_probe_env *env)
{
    CUevent event;
    CUdeviceptr block;
    CUgraph graph;
    CUstreamCaptureStatus status;
    size_t nodes = 0;
    DRIVER(cu.MemAlloc(&block, BLOCK));
    DRIVER(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    VRK_TRY(begin_with_fork(env, event, block));
    DRIVER(StreamEndCapture(env->stream, &graph));
    DRIVER(cu.StreamIsCapturing(env->other_stream, &status));
    EXPECT(status == CU_STREAM_CAPTURE_STATUS_NONE, "the stream still captures after the end");
    DRIVER(GraphGetNodes(graph, NULL, &nodes));
    EXPECT(nodes == 2, "a graph of two memsets has %zu nodes", nodes);

    VRK_TRY(begin_with_fork(env, event, block));
    DRIVER(cu.StreamDestroy(env->stream));
    DRIVER(cu.StreamIsCapturing(env->other_stream, &status));
    EXPECT(status == CU_STREAM_CAPTURE_STATUS_NONE,
           "the stream still captures after the one that began the capture was destroyed");
    return VRK_OK;
}

#if CUDA_VERSION >= VRK_NEWER_TOOLKIT

static vrk_status check_existing_graph(vrk_probe_env *env)
{
    NEED_CALL(StreamBeginCaptureToGraph, 12030);
    void *results[2], *scratch[2];
    cuuint64_t ids[2];
    CUgraph graph;
    DRIVER(GraphCreate(&graph, 0));
    for (int i = 0; i < 2; i++) {
        VRK_TRY(vrk_doctor_allocate(env, &results[i], BLOCK, 0x20));
    }
    for (int i = 0; i < 2; i++) {
        CUstreamCaptureStatus status;
        CUgraph same;
        CALL(StreamBeginCaptureToGraph(env->stream, graph, NULL, NULL, 0,
                                       CU_STREAM_CAPTURE_MODE_GLOBAL));
        DRIVER(cu.StreamGetCaptureInfo(env->stream, &status, &ids[i], NULL, NULL, NULL));
        VRK_TRY(capture_work(env, results[i], (unsigned char)(0x21 + i), &scratch[i]));
        DRIVER(StreamEndCapture(env->stream, &same));
    }
    vrk_doctor_note(env, "The two captures have one id", "%s", vrk_yes_or_no(ids[0] == ids[1]));
    EXPECT(scratch[0] != scratch[1], "two captures with no order between them share a block");
    return launch_and_verify(env, graph, results, 2);
}

static vrk_status check_conditional_body(vrk_probe_env *env)
{
    NEED_CALL(StreamBeginCaptureToGraph, 12030);
    NEED_CALL(GraphConditionalHandleCreate, 12030);
    NEED_CALL(GraphAddNode, 12030);
    void *result, *scratch;
    CUgraph graph, body;
    CUgraphNode node;
    /* Static, since the driver wants the union's unused bytes to be zero. */
    static CUgraphNodeParams always = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
    always.conditional.type = CU_GRAPH_COND_TYPE_IF;
    always.conditional.size = 1;
    always.conditional.ctx = env->context;
    DRIVER(GraphCreate(&graph, 0));
    CUresult made = GraphConditionalHandleCreate(&always.conditional.handle, graph, env->context, 1,
                                                 CU_GRAPH_COND_ASSIGN_DEFAULT);
    made = made ? made : GraphAddNode(&node, graph, NULL, NULL, 0, &always);
    if (made == CUDA_ERROR_NOT_SUPPORTED) {
        return vrk_doctor_end(env, VRK_SKIPPED, "the device has no conditional nodes");
    }
    VRK_TRY(vrk_doctor_driver(env, "GraphAddNode", made));
    EXPECT(always.conditional.phGraph_out, "the conditional node has no body");
    VRK_TRY(vrk_doctor_allocate(env, &result, BLOCK, 0x20));
    CALL(StreamBeginCaptureToGraph(env->stream, always.conditional.phGraph_out[0], NULL, NULL, 0,
                                   CU_STREAM_CAPTURE_MODE_GLOBAL));
    VRK_TRY(capture_work(env, result, 0x21, &scratch));
    DRIVER(StreamEndCapture(env->stream, &body));
    return launch_and_verify(env, graph, &result, 1);
}

#endif

const vrk_probe vrk_graph_checks[] = {
    {"graphs", "A graph keeps its memory while it lives, in every mode", check_graphs, NULL},
    {"expandable_graphs", "Graphs, with expandable segments", check_graphs, EXPANDABLE},
    {"witness", "A forked stream that never joins back captures until the end", check_fork, NULL},
    {"existing_graphs", "Two captures into one graph keep their memory apart",
     NEWER(check_existing_graph), NULL},
    {"conditional_graphs", "A conditional node's body keeps its memory",
     NEWER(check_conditional_body), NULL},
    {0},
};
