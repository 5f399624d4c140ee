/* What graphs allocate. A card keeps it for the process's graphs until it is trimmed. */
#pragma once

#include "tests/simgpu/cuda/memory/region.h"

/* Its address is fixed when its node is made. It has memory from a launch until it is freed. */
struct graph_allocation {
    struct object object;
    struct span span;
    int card;
    int references;
    bool has_free_node;
};

/* With one reference, or NULL. */
struct graph_allocation *graph_allocation_new(int card, int64_t bytes);
struct graph_allocation *graph_allocation_at(CUdeviceptr address);
void graph_allocation_drop(struct graph_allocation *allocation);

/* Makes sure that this much more could be allocated. */
CUresult graph_memory_prepare(int card, int64_t more_bytes);

/* Gives it memory, which must have been prepared. region_free takes it away again. */
CUresult graph_allocation_back(struct graph_allocation *allocation);

static inline int64_t graph_allocation_bytes(const struct graph_allocation *allocation)
{
    return round_up(allocation->span.bytes, PAGE_BYTES);
}
