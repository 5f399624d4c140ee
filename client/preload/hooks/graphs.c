/* The hooks of graphs. Only a graph with allocation nodes takes memory. */
#include "client/preload/account/draw.h"
#include "client/preload/account/lock.h"
#include "client/preload/allocation/allocation.h"
#include "client/preload/base/table.h"
#include "client/preload/driver/driver.h"
#include "client/preload/tracking/graph_memory.h"
#include "client/preload/tracking/target.h"
#include "graph_footprint.h"

/* An instantiated graph that has allocation nodes. */
struct executable {
    uint64_t handle;
    struct footprint footprint;
    uint64_t backed_at; /* the epoch when it last ran: while that is unchanged it has its memory */
};

static struct table executables = TABLE_OF(struct executable);

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    CUresult result = DRIVER(cuDeviceGraphMemTrim, device);
    struct account *account = device_target(device).account;
    if (account) {
        books_lock();
        graphs_recount(account);
        account_settle(account);
        books_unlock();
    }
    return result;
}

static CUresult record(CUresult result, const CUgraphExec *handle,
                       const struct footprint *footprint)
{
    if (result != CUDA_SUCCESS || !footprint->allocates)
        return result;

    books_lock();
    struct executable *executable = table_put(&executables, (uintptr_t)*handle);
    if (executable)
        *executable = (struct executable){executable->handle, *footprint, 0};
    any_graph_allocates = true;
    books_unlock();
    return result;
}

#define INSTANTIATE(symbol, handle, graph, ...) \
    struct footprint footprint;                 \
    if (!graph_footprint(graph, &footprint))    \
        return OTHER_CARD_ERROR;                \
    return record(DRIVER(symbol, handle, graph, __VA_ARGS__), handle, &footprint)

CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, CUgraphNode *phErrorNode,
                            char *logBuffer, size_t bufferSize)
{
    INSTANTIATE(cuGraphInstantiate, phGraphExec, hGraph, phErrorNode, logBuffer, bufferSize);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *phGraphExec, CUgraph hGraph, CUgraphNode *phErrorNode,
                               char *logBuffer, size_t bufferSize)
{
    INSTANTIATE(cuGraphInstantiate_v2, phGraphExec, hGraph, phErrorNode, logBuffer, bufferSize);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    INSTANTIATE(cuGraphInstantiateWithFlags, phGraphExec, hGraph, flags);
}

/* An upload that is asked for here is made as a call of its own, so that it is claimed like one. */
static CUresult instantiate_with_params(PFN_cuGraphInstantiateWithParams_v12000 instantiate,
                                        PFN_cuGraphUpload_v11010 upload, CUgraphExec *handle,
                                        CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *params)
{
    struct footprint footprint;
    if (!graph_footprint(graph, &footprint))
        return OTHER_CARD_ERROR;
    if (!footprint.allocates || !params || !(params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD))
        return record(CALL_DRIVER(instantiate, handle, graph, params), handle, &footprint);

    params->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    CUresult result = record(CALL_DRIVER(instantiate, handle, graph, params), handle, &footprint);
    params->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    if (result != CUDA_SUCCESS)
        return result;

    result = upload(*handle, params->hUploadStream);
    if (result != CUDA_SUCCESS) {
        cuGraphExecDestroy(*handle);
        *handle = NULL;
        params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    }
    return result;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *phGraphExec, CUgraph hGraph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams)
{
    return instantiate_with_params(REAL(cuGraphInstantiateWithParams), cuGraphUpload, phGraphExec,
                                   hGraph, instantiateParams);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *phGraphExec, CUgraph hGraph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams)
{
    return instantiate_with_params(REAL(cuGraphInstantiateWithParams_ptsz), cuGraphUpload_ptsz,
                                   phGraphExec, hGraph, instantiateParams);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    if (any_graph_allocates && counting()) {
        books_lock();
        struct executable *executable = table_find(&executables, (uintptr_t)hGraphExec);
        if (executable)
            table_remove(&executables, executable);
        books_unlock();
    }
    return DRIVER(cuGraphExecDestroy, hGraphExec);
}

/* One for each card that the graph allocates on, not yet open. Returns how many. */
static int plan_claims(CUgraphExec handle, CUstream stream, struct claim claims[MAX_LEASE_GPUS])
{
    if (!any_graph_allocates || !counting())
        return 0;

    int count = 0;
    books_lock();
    const struct executable *executable = table_find(&executables, (uintptr_t)handle);
    for (int i = 0; executable && i < this_job()->gpu_count; i++) {
        int64_t bytes = round_up(executable->footprint.bytes[i], GROWTH_BYTES);
        if (bytes)
            claims[count++] = (struct claim){
                account_at(i), .bytes = executable->backed_at == graph_memory_epoch ? 0 : bytes,
                .most_bytes = bytes, .stream = or_legacy(stream)};
    }
    books_unlock();
    return count;
}

static CUresult start(PFN_cuGraphLaunch_v10000 function, CUgraphExec handle, CUstream stream)
{
    struct claim claims[MAX_LEASE_GPUS];
    int count = plan_claims(handle, stream, claims), open = 0;
    if (!count)
        return CALL_DRIVER(function, handle, stream);

    while (open < count && claim_open(&claims[open]))
        open++;
    CUresult result = open < count ? CUDA_ERROR_OUT_OF_MEMORY
                                   : CLAIMED(&claims[0], CALL_DRIVER(function, handle, stream));

    books_lock();
    for (int i = 0; i < open; i++) {
        graphs_recount(claims[i].account);
        if (result == CUDA_SUCCESS)
            refusal_note_allocation(claims[i].account, claims[i].most_bytes);
        claim_close(&claims[i]);
    }
    struct executable *executable = table_find(&executables, (uintptr_t)handle);
    if (executable && result == CUDA_SUCCESS)
        executable->backed_at = graph_memory_epoch;
    books_unlock();
    return result;
}

CUresult cuGraphUpload(CUgraphExec hGraph, CUstream hStream)
{
    return start(REAL(cuGraphUpload), hGraph, hStream);
}

CUresult cuGraphUpload_ptsz(CUgraphExec hGraphExec, CUstream hStream)
{
    return cuGraphUpload(hGraphExec, or_per_thread(hStream));
}

CUresult cuGraphLaunch(CUgraphExec hGraph, CUstream hStream)
{
    return start(REAL(cuGraphLaunch), hGraph, hStream);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec hGraphExec, CUstream hStream)
{
    return cuGraphLaunch(hGraphExec, or_per_thread(hStream));
}
