#include "graph_footprint.h"

#include <stdlib.h>
#include <sys/param.h>

#include "client/preload/driver/driver.h"
#include "client/preload/tracking/target.h"

struct range {
    uint64_t start, end;
    int position;
};

struct ranges {
    struct range *items;
    size_t count;
};

/* Call grow_ranges() first. */
static bool add_node_range(CUgraphNode node, struct ranges *ranges)
{
    CUDA_MEM_ALLOC_NODE_PARAMS params;
    if (DRIVER(cuGraphMemAllocNodeGetParams, node, &params) != CUDA_SUCCESS)
        return true;

    struct target target = location_target(&params.poolProps.location);
    if (target.account)
        ranges->items[ranges->count++] = (struct range){
            params.dptr / PAGE_BYTES * PAGE_BYTES,
            (params.dptr + clamp_bytes(params.bytesize) + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES,
            target.account->position};
    return !refuse_if_unleased(&target);
}

static bool grow_ranges(struct ranges *ranges)
{
    if (ranges->count & (ranges->count - 1))
        return true;
    struct range *items = reallocarray(ranges->items, MAX(2 * ranges->count, 1), sizeof(*items));
    if (items)
        ranges->items = items;
    return items;
}

static bool collect_ranges(CUgraph graph, struct ranges *ranges)
{
    size_t count = 0;
    if (DRIVER(cuGraphGetNodes, graph, NULL, &count) != CUDA_SUCCESS || !count)
        return true;
    CUgraphNode *nodes = calloc(count, sizeof(CUgraphNode));
    if (!nodes || DRIVER(cuGraphGetNodes, graph, nodes, &count) != CUDA_SUCCESS)
        count = 0;

    bool allowed = true;
    for (size_t i = 0; allowed && i < count; i++) {
        CUgraphNodeType type;
        CUgraph child;
        if (DRIVER(cuGraphNodeGetType, nodes[i], &type) != CUDA_SUCCESS)
            continue;
        if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && grow_ranges(ranges))
            allowed = add_node_range(nodes[i], ranges);
        else if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
                 DRIVER(cuGraphChildGraphNodeGetGraph, nodes[i], &child) == CUDA_SUCCESS)
            allowed = collect_ranges(child, ranges);
    }
    free(nodes);
    return allowed;
}

static int compare_starts(const void *a, const void *b)
{
    const struct range *left = a, *right = b;
    return (left->start > right->start) - (left->start < right->start);
}

/* Nodes whose lifetimes do not overlap are given the same addresses, so addresses are counted. */
bool measure_footprint(CUgraph graph, struct footprint *footprint)
{
    struct ranges ranges = {0};
    bool allowed = !is_tracking() || collect_ranges(graph, &ranges);
    *footprint = (struct footprint){.allocates = ranges.count > 0};
    if (ranges.count)
        qsort(ranges.items, ranges.count, sizeof(*ranges.items), compare_starts);

    uint64_t counted_to = 0;
    for (size_t i = 0; i < ranges.count; i++) {
        const struct range *range = &ranges.items[i];
        if (range->end > counted_to) {
            footprint->bytes[range->position] +=
                clamp_bytes(range->end - MAX(range->start, counted_to));
            counted_to = range->end;
        }
    }
    free(ranges.items);
    return allowed;
}
