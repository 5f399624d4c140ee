/* Each family of calls that takes device memory, as one way to allocate and one to free. */
#include <pthread.h>
#include <string.h>

#include "probe.h"
#include "proto/values/units.h"

static const CUmemLocation first_device = {CU_MEM_LOCATION_TYPE_DEVICE, 0};

static size_t count_of(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit;
}

/* Rows of 1,000 bytes are padded to 1,024. */
static CUresult allocate_plain(struct item *item)
{
    size_t pitch;
    if (item->variant % 2)
        return door.cuMemAllocPitch(&item->address, &pitch, 1000, count_of(item->bytes, KIB), 4);
    return door.cuMemAlloc(&item->address, item->bytes);
}

static CUresult allocate_managed(struct item *item)
{
    return door.cuMemAllocManaged(&item->address, item->bytes, CU_MEM_ATTACH_GLOBAL);
}

static CUresult free_plain(const struct item *item)
{
    return door.cuMemFree(item->address);
}

static CUmemoryPool own_pool;

static void make_own_pool(void)
{
    CUmemPoolProps props = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = first_device};
    MUST(door.cuMemPoolCreate(&own_pool, &props));
}

static CUresult allocate_pooled(struct item *item)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_own_pool);
    if (item->variant % 2)
        return door.cuMemAllocFromPoolAsync(&item->address, item->bytes, own_pool, NULL);
    return door.cuMemAllocAsync(&item->address, item->bytes, NULL);
}

static CUresult free_pooled(const struct item *item)
{
    CUresult result = door.cuMemFreeAsync(item->address, NULL);
    return result || item->variant % 3 ? result : cuStreamSynchronize(door_stream);
}

/* Held by its handle, by its mapping, or by both. */
static CUresult allocate_virtual(struct item *item)
{
    CUmemAllocationProp prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = first_device};
    item->bytes = count_of(item->bytes, 2 * MIB) * 2 * MIB;
    CUresult result = door.cuMemCreate(&item->memory, item->bytes, &prop, 0);
    if (result || item->variant % 3 == 0)
        return result;

    MUST(cuMemAddressReserve(&item->address, item->bytes, 0, 0, 0));
    MUST(door.cuMemMap(item->address, item->bytes, 0, item->memory, 0));
    return item->variant % 3 == 1 ? door.cuMemRelease(item->memory) : CUDA_SUCCESS;
}

static CUresult free_virtual(const struct item *item)
{
    if (item->address) {
        MUST(door.cuMemUnmap(item->address, item->bytes));
        MUST(cuMemAddressFree(item->address, item->bytes));
    }
    return item->variant % 3 == 1 ? CUDA_SUCCESS : door.cuMemRelease(item->memory);
}

static CUresult allocate_array(struct item *item)
{
    size_t rows = count_of(item->bytes, 64 * KIB);
    CUDA_ARRAY_DESCRIPTOR flat = {512, 8 * rows, CU_AD_FORMAT_FLOAT, 4};
    CUDA_ARRAY3D_DESCRIPTOR solid = {512, 64, rows, CU_AD_FORMAT_HALF, 1, 0};
    if (item->variant % 3 == 0)
        return door.cuArrayCreate(&item->array, &flat);
    if (item->variant % 3 == 1)
        return door.cuArray3DCreate(&item->array, &solid);

    /* The second level adds an eighth. */
    solid.Depth = count_of(rows * 8, 9) - (rows > 9);
    return door.cuMipmappedArrayCreate(&item->mipmap, &solid, 2);
}

static CUresult free_array(const struct item *item)
{
    return item->array ? door.cuArrayDestroy(item->array)
                       : door.cuMipmappedArrayDestroy(item->mipmap);
}

static void build_graph(struct item *item)
{
    if (item->variant % 2) {
        CUstream stream;
        MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        MUST(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        MUST(door.cuMemAllocAsync(&item->address, item->bytes, stream));
        MUST(cuStreamEndCapture(stream, &item->graph));
        MUST(cuStreamDestroy_v2(stream));
        return;
    }
    CUDA_MEM_ALLOC_NODE_PARAMS params = {
        .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = first_device},
        .bytesize = item->bytes};
    CUgraphNode node;
    MUST(cuGraphCreate(&item->graph, 0));
    MUST(cuGraphAddMemAllocNode(&node, item->graph, NULL, 0, &params));
    item->address = params.dptr;
}

static CUresult destroy_graph(const struct item *item)
{
    MUST(door.cuGraphExecDestroy(item->executable));
    return cuGraphDestroy(item->graph);
}

static CUresult allocate_by_graph(struct item *item)
{
    build_graph(item);
    MUST(door.cuGraphInstantiateWithFlags(&item->executable, item->graph, 0));
    CUresult result = item->variant % 3 ? CUDA_SUCCESS : door.cuGraphUpload(item->executable, NULL);
    if (result == CUDA_SUCCESS)
        result = door.cuGraphLaunch(item->executable, NULL);
    if (result != CUDA_SUCCESS)
        MUST(destroy_graph(item));
    return result;
}

static CUresult free_by_graph(const struct item *item)
{
    MUST(free_pooled(item));
    return destroy_graph(item);
}

/* A context with a block in it, which only destroying the context frees. */
static CUresult allocate_in_context(struct item *item)
{
    CUresult result = door.cuCtxCreate(&item->context, 0, 0);
    if (result != CUDA_SUCCESS)
        return result;
    result = door.cuMemAlloc(&item->address, item->bytes);
    MUST(result ? door.cuCtxDestroy(item->context) : cuCtxPopCurrent_v2(&item->context));
    return result;
}

static CUresult free_context(const struct item *item)
{
    return door.cuCtxDestroy(item->context);
}

const struct family *family_named(const char *name)
{
    static const struct family families[] = {
        {"plain", allocate_plain, free_plain},
        {"managed", allocate_managed, free_plain},
        {"pools", allocate_pooled, free_pooled},
        {"virtual", allocate_virtual, free_virtual},
        {"arrays", allocate_array, free_array},
        {"graphs", allocate_by_graph, free_by_graph},
        {"contexts", allocate_in_context, free_context},
    };
    for (size_t i = 0; i < sizeof(families) / sizeof(*families); i++)
        if (strcmp(families[i].name, name) == 0)
            return &families[i];
    quit("no such family", name);
}
