/* Graphs, and the user objects whose lives are tied to them. */
#ifndef FAKE_CUDA_GRAPHS_H
#define FAKE_CUDA_GRAPHS_H

#include "streams.h"

/* The nodes of one capture, in an order that respects their dependencies. Clones and executable
 * graphs share it. */
struct Recording {
    size_t references;
    VECTOR(Task) nodes;
};

typedef struct Graph {
    uintptr_t handle;
    uint64_t id; /* every capture into this graph reports it as its own */
    Recording *recording;
    References references;
    /* A conditional node's body adds its nodes and user objects to the graph that has the node. */
    struct Graph *parent;
    CUgraph body_handle; /* its own, for the caller of cuGraphAddNode to point at */
    bool has_bodies;
    bool capturing;
    Clock last_launch; /* executable graphs only */
} Graph;

extern Table graphs;
extern Table executables;

Graph *new_graph(void);
CUresult find_complete_graph(CUgraph handle, Graph **graph);
/* The graph that owns this one's contents. */
Graph *outermost(Graph *graph);
void destroy_graph(Table *table, Graph *graph);
void reset_graphs(void);

void copy_references(References *to, const References *from);
void drop_references(References *references);
size_t count_user_objects(void);
/* Waits for destructors that are running, and starts no more until the settings are replaced. */
void pause_destructors(void);
void reset_user_objects(void);

#endif
