/* Graphs and executable graphs. */
#include "capture.h"

Table graphs = {.tag = 5};
Table executables = {.tag = 6};

static void share_contents(Graph *graph, const Graph *source)
{
    graph->recording = source->recording;
    graph->recording->references++;
    copy_references(&graph->references, &source->references);
}

static void drop_contents(Graph *graph)
{
    Recording *recording = graph->recording;
    drop_references(&graph->references);
    if (--recording->references) {
        return;
    }
    for (size_t i = 0; i < recording->nodes.count; i++) {
        release_task(&recording->nodes.items[i]);
    }
    CLEAR(recording->nodes);
    free(recording);
}

static Graph *add_graph(Table *table)
{
    static uint64_t last_id;
    Graph *graph = allocate_zeroed(sizeof *graph);
    graph->id = ++last_id;
    graph->handle = table_add(table, graph);
    return graph;
}

Graph *new_graph(void)
{
    Graph *graph = add_graph(&graphs);
    graph->recording = allocate_zeroed(sizeof *graph->recording);
    graph->recording->references = 1;
    return graph;
}

Graph *outermost(Graph *graph)
{
    return graph->parent ? graph->parent : graph;
}

void destroy_graph(Table *table, Graph *graph)
{
    table_remove(table, graph->handle);
    for (size_t i = 0; graph->has_bodies && i < table->slots.count; i++) {
        Graph *body = table->slots.items[i];
        if (body && body->parent == graph) {
            table_remove(table, body->handle);
            free(body);
        }
    }
    if (!graph->parent) {
        drop_contents(graph);
    }
    CLEAR(graph->last_launch);
    free(graph);
}

static void destroy_all(Table *table)
{
    for (size_t i = 0; i < table->slots.count; i++) {
        if (table->slots.items[i]) {
            destroy_graph(table, table->slots.items[i]);
        }
    }
}

void reset_graphs(void)
{
    destroy_all(&graphs);
    destroy_all(&executables);
}

CUresult find_complete_graph(CUgraph handle, Graph **graph)
{
    FIND(*graph, graphs, handle);
    if ((*graph)->capturing) {
        return VIOLATION(CAPTURE_RULE, CUDA_ERROR_ILLEGAL_STATE,
                         "the graph is still being captured");
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *phGraph, unsigned flags)
{
    ENTER(cuGraphCreate);
    REQUIRE(phGraph && flags == 0);
    *phGraph = (CUgraph)new_graph()->handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *phGraphClone, CUgraph originalGraph)
{
    ENTER(cuGraphClone);
    REQUIRE(phGraphClone);
    Graph *original;
    TRY(find_complete_graph(originalGraph, &original));
    Graph *clone = add_graph(&graphs);
    share_contents(clone, original);
    *phGraphClone = (CUgraph)clone->handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    ENTER(cuGraphDestroy);
    Graph *graph;
    TRY(find_complete_graph(hGraph, &graph));
    REQUIRE(!graph->parent);
    destroy_graph(&graphs, graph);
    return CUDA_SUCCESS;
}

/* The only condition that is modelled is one that always holds, so the handle says nothing. */
CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *pHandle_out, CUgraph hGraph,
                                        CUcontext ctx, unsigned defaultLaunchValue, unsigned flags)
{
    ENTER(cuGraphConditionalHandleCreate);
    REQUIRE(pHandle_out && ctx && defaultLaunchValue && flags == CU_GRAPH_COND_ASSIGN_DEFAULT);
    Graph *graph;
    Context *context;
    FIND(graph, graphs, hGraph);
    TRY(find_context(ctx, &context));
    *pHandle_out = graph->id;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode_v2(CUgraphNode *phGraphNode, CUgraph hGraph,
                           const CUgraphNode *dependencies, const CUgraphEdgeData *dependencyData,
                           size_t numDependencies, CUgraphNodeParams *nodeParams)
{
    ENTER(cuGraphAddNode);
    REQUIRE(phGraphNode && !dependencies && !dependencyData && numDependencies == 0);
    REQUIRE(nodeParams && nodeParams->type == CU_GRAPH_NODE_TYPE_CONDITIONAL);
    Graph *graph;
    TRY(find_complete_graph(hGraph, &graph));
    CUDA_CONDITIONAL_NODE_PARAMS *condition = &nodeParams->conditional;
    REQUIRE(condition->handle == graph->id && condition->ctx);
    REQUIRE(condition->type == CU_GRAPH_COND_TYPE_IF && condition->size == 1);
    Graph *body = add_graph(&graphs);
    body->parent = outermost(graph);
    body->parent->has_bodies = true;
    body->recording = graph->recording;
    body->body_handle = (CUgraph)body->handle;
    condition->phGraph_out = &body->body_handle;
    *phGraphNode = (CUgraphNode)body->handle;
    return CUDA_SUCCESS;
}

/* Nodes have no handles here, so they can only be counted. */
CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes)
{
    ENTER(cuGraphGetNodes);
    REQUIRE(numNodes);
    Graph *graph;
    FIND(graph, graphs, hGraph);
    *numNodes = graph->recording->nodes.count;
    return nodes ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    ENTER(cuGraphInstantiateWithFlags);
    (void)flags;
    REQUIRE(phGraphExec);
    Graph *graph;
    TRY(find_complete_graph(hGraph, &graph));
    Graph *executable = add_graph(&executables);
    share_contents(executable, graph);
    *phGraphExec = (CUgraphExec)executable->handle;
    return CUDA_SUCCESS;
}

static CUgraphExecUpdateResult compare_shapes(const Recording *a, const Recording *b)
{
    if (a->nodes.count != b->nodes.count) {
        return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    }
    for (size_t i = 0; i < a->nodes.count; i++) {
        if (a->nodes.items[i].action.kind != b->nodes.items[i].action.kind) {
            return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
        }
    }
    return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec hGraphExec, CUgraph hGraph,
                              CUgraphExecUpdateResultInfo *resultInfo)
{
    ENTER(cuGraphExecUpdate);
    REQUIRE(resultInfo);
    Graph *executable;
    Graph *graph;
    FIND(executable, executables, hGraphExec);
    TRY(find_complete_graph(hGraph, &graph));
    *resultInfo = (CUgraphExecUpdateResultInfo){
        .result = compare_shapes(executable->recording, graph->recording)};
    if (resultInfo->result != CU_GRAPH_EXEC_UPDATE_SUCCESS) {
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    }
    Graph previous = *executable;
    executable->references = (References){0};
    share_contents(executable, graph);
    drop_contents(&previous);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    ENTER(cuGraphExecDestroy);
    Graph *executable;
    FIND(executable, executables, hGraphExec);
    destroy_graph(&executables, executable);
    return CUDA_SUCCESS;
}

static CUresult launch_node(const Task *node, Stream *stream)
{
    const Action *action = &node->action;
    if (!action->event) {
        check_not_spoiled(&node->written);
        check_not_spoiled(&node->read);
        Work *work;
        return enqueue(stream, action, &work);
    }
    Event *event;
    FIND(event, events, action->event);
    if (action->kind == EXTERNAL_RECORD) {
        record_event(event, stream);
    } else {
        clock_merge(&stream->clock, &event->clock);
    }
    return CUDA_SUCCESS;
}

/* The nodes run one after another on the stream, with its context's rights. Races between them
 * were looked for when they were captured. */
CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    ENTER(cuGraphLaunch);
    limit_pending_work();
    Graph *executable;
    Stream *stream;
    FIND(executable, executables, hGraphExec);
    TRY(use_stream(hStream, &stream));
    TRY(check_stream_not_capturing(stream));
    clock_merge(&stream->clock, &executable->last_launch);
    for (size_t i = 0; i < executable->recording->nodes.count; i++) {
        TRY(launch_node(&executable->recording->nodes.items[i], stream));
    }
    Work *end;
    TRY(enqueue(stream, &(Action){.kind = MARKER}, &end));
    copy_references(&end->references, &executable->references);
    clock_merge(&executable->last_launch, &stream->clock);
    return CUDA_SUCCESS;
}
