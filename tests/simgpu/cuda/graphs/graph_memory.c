#include "graph_memory.h"

#include "tests/simgpu/cuda/device.h"
#include "tests/simgpu/cuda/memory/pool.h"

struct backing {
    struct region region;
    struct memory memory;
    struct graph_allocation *allocation;
};

static struct reserve {
    struct charge charge;
    int64_t live_bytes;
    int64_t high_bytes;
} reserves[MAX_GPUS];

static struct object_list allocations;

static void finish_allocation(void *object)
{
    const struct graph_allocation *allocation = object;
    addresses_give_back((struct span){allocation->span.base, graph_allocation_bytes(allocation)});
}

static const struct object_type allocation_type = {sizeof(struct graph_allocation),
                                                   finish_allocation};

struct graph_allocation *graph_allocation_new(int card, int64_t bytes)
{
    struct graph_allocation *allocation = object_new(&allocation_type, &allocations);
    if (!allocation)
        return NULL;
    allocation->card = card;
    allocation->references = 1;
    allocation->span.bytes = bytes;
    allocation->span.base = addresses_take(graph_allocation_bytes(allocation), PAGE_BYTES, 0);
    if (allocation->span.base)
        return allocation;
    object_free(allocation);
    return NULL;
}

struct graph_allocation *graph_allocation_at(CUdeviceptr address)
{
    struct object *object = LIST_FIRST(&allocations);
    while (object && ((struct graph_allocation *)object)->span.base != address)
        object = LIST_NEXT(object, link);
    return (struct graph_allocation *)object;
}

void graph_allocation_drop(struct graph_allocation *allocation)
{
    if (allocation && --allocation->references == 0)
        object_free(allocation);
}

static CUresult resize(int card, int64_t bytes)
{
    struct reserve *reserve = &reserves[card];
    reserve->charge.card = card;
    reserve->charge.kind = CHARGE_MEMORY;
    if (charge_set(&reserve->charge, round_up(bytes, POOL_STEP_BYTES)) != CHARGE_OK)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (reserve->high_bytes < reserve->charge.bytes)
        reserve->high_bytes = reserve->charge.bytes;
    return CUDA_SUCCESS;
}

CUresult graph_memory_prepare(int card, int64_t more_bytes)
{
    int64_t needed_bytes = reserves[card].live_bytes + more_bytes;
    return needed_bytes > reserves[card].charge.bytes ? resize(card, needed_bytes) : CUDA_SUCCESS;
}

static void finish_backing(void *object)
{
    struct backing *backing = object;
    region_remove(&backing->region);
    reserves[backing->region.card].live_bytes -= backing->memory.bytes;
    memory_finish(&backing->memory);
    graph_allocation_drop(backing->allocation);
}

static const struct object_type backing_type = {sizeof(struct backing), finish_backing};

CUresult graph_allocation_back(struct graph_allocation *allocation)
{
    struct backing *backing = object_new(&backing_type, NULL);
    if (!backing)
        return CUDA_ERROR_OUT_OF_MEMORY;
    backing->allocation = allocation;
    allocation->references++;
    memory_create(&backing->memory, NO_CARD, graph_allocation_bytes(allocation));
    reserves[allocation->card].live_bytes += backing->memory.bytes;
    backing->region.span = allocation->span;
    backing->region.kind = REGION_GRAPH;
    backing->region.card = allocation->card;
    backing->region.memory = &backing->memory;
    if (region_add(&backing->region))
        return CUDA_SUCCESS;
    object_free(backing);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

DRIVER_CALL(cuDeviceGraphMemTrim, card_of(device), (CUdevice, device))
{
    int card = card_of(device);
    return card == NO_CARD ? CUDA_ERROR_INVALID_DEVICE : resize(card, reserves[card].live_bytes);
}

/* Memory counts as used for as long as a graph may use it again, which is until it is trimmed. */
DRIVER_CALL(cuDeviceGetGraphMemAttribute, card_of(device), (CUdevice, device),
            (CUgraphMem_attribute, attribute), (void *, value))
{
    if (card_of(device) == NO_CARD)
        return CUDA_ERROR_INVALID_DEVICE;
    const struct reserve *reserve = &reserves[card_of(device)];
    switch (attribute) {
    case CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT:
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT:
        return ANSWER((cuuint64_t *)value, reserve->charge.bytes);
    case CU_GRAPH_MEM_ATTR_USED_MEM_HIGH:
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH:
        return ANSWER((cuuint64_t *)value, reserve->high_bytes);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

DRIVER_CALL(cuDeviceSetGraphMemAttribute, card_of(device), (CUdevice, device),
            (CUgraphMem_attribute, attribute), (void *, value))
{
    if (card_of(device) == NO_CARD)
        return CUDA_ERROR_INVALID_DEVICE;
    if (!value || *(cuuint64_t *)value ||
        (attribute != CU_GRAPH_MEM_ATTR_USED_MEM_HIGH &&
         attribute != CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH))
        return CUDA_ERROR_INVALID_VALUE;
    reserves[card_of(device)].high_bytes = reserves[card_of(device)].charge.bytes;
    return CUDA_SUCCESS;
}
