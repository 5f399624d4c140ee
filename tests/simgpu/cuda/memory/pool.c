#include "pool.h"

#include "tests/simgpu/cuda/device.h"
#include "tests/simgpu/cuda/graphs/capture.h"
#include "tests/simgpu/cuda/graphs/graph.h"

#define REUSE_POLICIES (CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES + 1)

struct pool {
    struct object object;
    struct heap heap;
    struct charge reserved;
    int64_t busy_bytes; /* the most that the heap has had since the host last waited */
    int64_t reserved_high_bytes;
    int64_t used_bytes;
    int64_t used_high_bytes;
    uint64_t threshold_bytes;
    int64_t max_bytes;
    bool forbids_reuse[REUSE_POLICIES];
    bool is_default;
    bool destroyed; /* and kept only for its blocks */
};

struct pooled {
    struct block block;
    struct pool *pool;
};

static struct object_list pools;
static struct pool *default_pools[MAX_GPUS];
static struct pool *domain_pools[MAX_GPUS][LOCALITY_DOMAINS];
static struct pool *chosen_pools[MAX_GPUS];

static const struct object_type pool_type = {sizeof(struct pool), NULL};

static struct pool *find_pool(CUmemoryPool handle)
{
    struct pool *pool = object_find(&pool_type, handle);
    return pool && !pool->destroyed ? pool : NULL;
}

static int card_of_pool(CUmemoryPool handle)
{
    const struct pool *pool = find_pool(handle);
    return pool ? pool->heap.card : NO_CARD;
}

/* `card` is NO_CARD for a pool of the host's memory. */
static struct pool *new_pool(int card)
{
    struct pool *pool = object_new(&pool_type, &pools);
    if (!pool)
        return NULL;
    pool->heap = (struct heap){.card = card, .slab_bytes = POOL_STEP_BYTES, .prepaid = true};
    pool->reserved = (struct charge){.card = card, .kind = CHARGE_MEMORY};
    pool->max_bytes = MAX_CARD_BYTES;
    return pool;
}

static struct pool *default_pool(int card)
{
    if (!default_pools[card] && (default_pools[card] = new_pool(card)))
        default_pools[card]->is_default = true;
    return default_pools[card];
}

static struct pool *current_pool(int card)
{
    return chosen_pools[card] ? chosen_pools[card] : default_pool(card);
}

static void trim(struct pool *pool, uint64_t keep_bytes)
{
    if (keep_bytes < (uint64_t)pool->busy_bytes)
        keep_bytes = pool->busy_bytes;
    if (keep_bytes < (uint64_t)pool->reserved.bytes)
        charge_set(&pool->reserved, round_up((int64_t)keep_bytes, POOL_STEP_BYTES));
}

static void settle(struct pool *pool)
{
    pool->busy_bytes = pool->heap.bytes;
    trim(pool, pool->threshold_bytes / POOL_STEP_BYTES * POOL_STEP_BYTES);
}

void pools_synchronize(int card)
{
    for (struct object *object = LIST_FIRST(&pools); object; object = LIST_NEXT(object, link))
        if (((struct pool *)object)->heap.card == card)
            settle((struct pool *)object);
}

static void wind_up(struct pool *pool)
{
    settle(pool);
    if (!pool->heap.bytes)
        object_free(pool);
}

static void return_to_pool(void *object)
{
    struct pooled *pooled = object;
    pooled->pool->used_bytes -= pooled->block.region.span.bytes;
    heap_remove(&pooled->block);
    if (pooled->pool->destroyed)
        wind_up(pooled->pool);
}

static const struct object_type pooled_type = {sizeof(struct pooled), return_to_pool};

static void raise_to(int64_t *high, int64_t value)
{
    if (*high < value)
        *high = value;
}

static CUresult allocate(struct pool *pool, int64_t bytes, CUdeviceptr *pointer)
{
    int64_t needed_bytes = pool->heap.bytes + heap_growth(&pool->heap, bytes);
    if (needed_bytes > pool->max_bytes ||
        (needed_bytes > pool->reserved.bytes && charge_set(&pool->reserved, needed_bytes)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    raise_to(&pool->reserved_high_bytes, pool->reserved.bytes);
    raise_to(&pool->busy_bytes, needed_bytes);

    struct pooled *pooled = object_new(&pooled_type, NULL);
    if (!pooled)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pooled->pool = pool;
    pooled->block.region.kind = REGION_POOLED;
    CUresult result = heap_place(&pool->heap, &pooled->block, bytes, false);
    pool->used_bytes += pooled->block.region.span.bytes;
    raise_to(&pool->used_high_bytes, pool->used_bytes);
    if (result)
        object_free(pooled);
    else
        *pointer = pooled->block.region.span.base;
    return result;
}

static CUresult allocate_in_order(struct pool *pool, size_t bytes, CUstream handle,
                                  CUdeviceptr *pointer)
{
    struct stream *stream;
    CUresult result = pointer ? stream_find_for_work(handle, &stream) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    *pointer = 0;
    if (!bytes)
        return CUDA_SUCCESS;
    if (!pool)
        pool = current_pool(stream->context->card);
    if (!pool || bytes > MAX_CARD_BYTES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (stream->capture.graph)
        return graph_add_allocation(stream->capture.graph, pool->heap.card, bytes, pointer, NULL);
    return allocate(pool, (int64_t)bytes, pointer);
}

DRIVER_CALLS(cuMemAllocAsync, _ptsz, card_of_stream(stream), (CUdeviceptr *, pointer),
             (size_t, bytes), (CUstream, stream))
{
    return allocate_in_order(NULL, bytes, stream, pointer);
}

DRIVER_CALLS(cuMemAllocFromPoolAsync, _ptsz, card_of_pool(handle), (CUdeviceptr *, pointer),
             (size_t, bytes), (CUmemoryPool, handle), (CUstream, stream))
{
    struct pool *pool = find_pool(handle);
    return pool ? allocate_in_order(pool, bytes, stream, pointer) : CUDA_ERROR_INVALID_VALUE;
}

DRIVER_CALLS(cuMemFreeAsync, _ptsz, card_of_stream(handle), (CUdeviceptr, pointer),
             (CUstream, handle))
{
    struct stream *stream;
    CUresult result = stream_find_for_work(handle, &stream);
    if (result || !pointer)
        return result;
    if (stream->capture.graph)
        return graph_add_free(stream->capture.graph, pointer, NULL);
    return region_at(pointer) && region_at(pointer)->kind == REGION_MANAGED
               ? CUDA_ERROR_NOT_SUPPORTED
               : region_free(pointer);
}

DRIVER_CALL(cuMemPoolCreate, properties ? card_holding(&properties->location) : NO_CARD,
            (CUmemoryPool *, handle), (const CUmemPoolProps *, properties))
{
    if (!handle || !properties || properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    int card = card_holding(&properties->location);
    if (card == NO_CARD && !is_on_host(&properties->location))
        return CUDA_ERROR_INVALID_VALUE;
    if (properties->handleTypes)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct pool *pool = new_pool(card);
    if (!pool)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (properties->maxSize && properties->maxSize < MAX_CARD_BYTES)
        pool->max_bytes = round_up((int64_t)properties->maxSize, POOL_STEP_BYTES);
    *handle = (CUmemoryPool)pool;
    return CUDA_SUCCESS;
}

DRIVER_CALL(cuMemPoolDestroy, card_of_pool(handle), (CUmemoryPool, handle))
{
    struct pool *pool = find_pool(handle);
    int card = card_of_pool(handle);
    if (!pool || pool->is_default)
        return CUDA_ERROR_INVALID_VALUE;
    if (card != NO_CARD && pool == chosen_pools[card])
        chosen_pools[card] = NULL;
    pool->destroyed = true;
    pool->threshold_bytes = 0;
    wind_up(pool);
    return CUDA_SUCCESS;
}

DRIVER_CALL(cuMemPoolTrimTo, card_of_pool(handle), (CUmemoryPool, handle), (size_t, keep_bytes))
{
    struct pool *pool = find_pool(handle);
    CUresult result = pool ? capture_check_unsafe_call() : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        trim(pool, keep_bytes);
    return result;
}

DRIVER_CALL(cuMemPoolGetAttribute, card_of_pool(handle), (CUmemoryPool, handle),
            (CUmemPool_attribute, attribute), (void *, value))
{
    const struct pool *pool = find_pool(handle);
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    cuuint64_t *bytes = value;
    switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
        return ANSWER((int *)value, !pool->forbids_reuse[attribute]);
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        return ANSWER(bytes, pool->threshold_bytes);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return ANSWER(bytes, pool->reserved.bytes);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return ANSWER(bytes, pool->reserved_high_bytes);
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return ANSWER(bytes, pool->used_bytes);
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return ANSWER(bytes, pool->used_high_bytes);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

DRIVER_CALL(cuMemPoolSetAttribute, card_of_pool(handle), (CUmemoryPool, handle),
            (CUmemPool_attribute, attribute), (void *, value))
{
    struct pool *pool = find_pool(handle);
    if (!pool || !value)
        return CUDA_ERROR_INVALID_VALUE;
    const cuuint64_t *bytes = value;
    if (attribute > 0 && attribute < REUSE_POLICIES)
        pool->forbids_reuse[attribute] = !*(int *)value;
    else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->threshold_bytes = *bytes;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && !*bytes)
        pool->reserved_high_bytes = pool->reserved.bytes;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && !*bytes)
        pool->used_high_bytes = pool->used_bytes;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static CUresult answer_pool(CUmemoryPool *handle, CUdevice device, struct pool *(*choose)(int card))
{
    if (card_of(device) == NO_CARD)
        return CUDA_ERROR_INVALID_DEVICE;
    struct pool *pool = choose(card_of(device));
    return pool ? ANSWER(handle, (CUmemoryPool)pool) : CUDA_ERROR_OUT_OF_MEMORY;
}

DRIVER_CALL(cuDeviceGetDefaultMemPool, card_of(device), (CUmemoryPool *, handle),
            (CUdevice, device))
{
    return answer_pool(handle, device, default_pool);
}

DRIVER_CALL(cuDeviceGetMemPool, card_of(device), (CUmemoryPool *, handle), (CUdevice, device))
{
    return answer_pool(handle, device, current_pool);
}

/* Managed pools, and the host's default ones, are not simulated. */
static CUresult answer_pool_at(CUmemoryPool *handle, const CUmemLocation *location,
                               CUmemAllocationType type, struct pool *(*pool_of)(int card))
{
    if (location && (type == CU_MEM_ALLOCATION_TYPE_MANAGED || is_on_host(location)))
        return CUDA_ERROR_NOT_SUPPORTED;
    int card = card_holding(location);
    if (!location || card == NO_CARD || type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    if (domain_at(location) == NO_DOMAIN)
        return answer_pool(handle, device_of(card), pool_of);

    struct pool **pool = &domain_pools[card][domain_at(location)];
    if (!*pool && (*pool = new_pool(card)))
        (*pool)->is_default = true;
    return *pool ? ANSWER(handle, (CUmemoryPool)*pool) : CUDA_ERROR_OUT_OF_MEMORY;
}

DRIVER_CALL(cuMemGetDefaultMemPool, card_holding(location), (CUmemoryPool *, handle),
            (CUmemLocation *, location), (CUmemAllocationType, type))
{
    return answer_pool_at(handle, location, type, default_pool);
}

DRIVER_CALL(cuMemGetMemPool, card_holding(location), (CUmemoryPool *, handle),
            (CUmemLocation *, location), (CUmemAllocationType, type))
{
    return answer_pool_at(handle, location, type, current_pool);
}

DRIVER_CALL(cuDeviceSetMemPool, card_of(device), (CUdevice, device), (CUmemoryPool, handle))
{
    if (card_of(device) == NO_CARD || card_of_pool(handle) != card_of(device))
        return CUDA_ERROR_INVALID_VALUE;
    chosen_pools[card_of(device)] = find_pool(handle);
    return CUDA_SUCCESS;
}
