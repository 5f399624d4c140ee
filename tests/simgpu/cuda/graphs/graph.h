/* Graphs. A node can depend only on earlier ones, so they run in the order in which they came. */
#pragma once

#include "graph_memory.h"
#include "tests/simgpu/cuda/streams/transfer.h"

struct step {
    CUgraphNodeType type;
    struct transfer transfer;
    struct graph_allocation *allocation; /* a reference, for a node that allocates or frees */
};

struct node {
    struct object object;
    struct step step;
};

struct graph {
    struct object object;
    struct object_list nodes; /* newest first */
    size_t node_count;
    bool has_memory_nodes;
    struct executable *executable; /* the only one that it may have, if it has memory nodes */
};

struct graph *graph_new(void);
struct graph *graph_find(CUgraph handle);

/* For these `node` may be NULL. */
CUresult graph_add(struct graph *graph, const struct step *step, CUgraphNode *node);
CUresult graph_add_allocation(struct graph *graph, int card, size_t bytes, CUdeviceptr *address,
                              CUgraphNode *node);
CUresult graph_add_free(struct graph *graph, CUdeviceptr address, CUgraphNode *node);
