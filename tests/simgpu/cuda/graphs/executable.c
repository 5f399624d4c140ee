/* Instantiated graphs. Their memory is taken when they are uploaded or launched. */
#include <stdlib.h>

#include "capture.h"
#include "graph.h"
#include "tests/simgpu/cuda/streams/kernel.h"
#include "tests/simgpu/cuda/streams/work.h"

struct executable {
    struct object object;
    CUgraph source;
    bool frees_on_launch;
    struct step *steps;
    size_t step_count;
};

static void finish_executable(void *object)
{
    struct executable *executable = object;
    struct graph *source = graph_find(executable->source);
    if (source && source->executable == executable)
        source->executable = NULL;
    for (size_t i = 0; i < executable->step_count; i++)
        graph_allocation_drop(executable->steps[i].allocation);
    free(executable->steps);
}

static const struct object_type executable_type = {sizeof(struct executable), finish_executable};

DRIVER_CALL(cuGraphInstantiateWithFlags, IN_CONTEXT, (CUgraphExec *, handle), (CUgraph, source),
            (unsigned long long, flags))
{
    struct graph *graph = graph_find(source);
    if (!handle || !graph ||
        flags & ~(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                  CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY))
        return CUDA_ERROR_INVALID_VALUE;
    if (graph->has_memory_nodes && graph->executable)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct step *steps = calloc(graph->node_count + 1, sizeof(*steps));
    struct executable *executable =
        steps ? object_new(&executable_type, &context_current()->owned) : NULL;
    if (!executable) {
        free(steps);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    struct step *step = steps + graph->node_count;
    for (struct object *node = LIST_FIRST(&graph->nodes); node; node = LIST_NEXT(node, link)) {
        *--step = ((struct node *)node)->step;
        if (step->allocation)
            step->allocation->references++;
    }
    executable->source = source;
    executable->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    executable->steps = steps;
    executable->step_count = graph->node_count;
    graph->executable = executable;
    *handle = (CUgraphExec)executable;
    return CUDA_SUCCESS;
}

DRIVER_CALLS(cuGraphInstantiate, _v2, IN_CONTEXT, (CUgraphExec *, handle), (CUgraph, source),
             (CUgraphNode *, bad_node), (char *, log), (size_t, log_bytes))
{
    if (bad_node)
        *bad_node = NULL;
    if (log && log_bytes)
        *log = '\0';
    return do_cuGraphInstantiateWithFlags(handle, source, 0);
}

DRIVER_CALL(cuGraphExecDestroy, NO_CARD, (CUgraphExec, handle))
{
    if (!object_find(&executable_type, handle))
        return CUDA_ERROR_INVALID_VALUE;
    object_free(handle);
    return CUDA_SUCCESS;
}

/* A driver may turn down any update, and callers then instantiate the graph again. */
DRIVER_CALL(cuGraphExecUpdate_v2, NO_CARD, (CUgraphExec, handle), (CUgraph, source),
            (CUgraphExecUpdateResultInfo *, outcome))
{
    if (!object_find(&executable_type, handle) || !graph_find(source) || !outcome)
        return CUDA_ERROR_INVALID_VALUE;
    *outcome = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED};
    return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
}

static bool is_still_allocated(const struct step *step)
{
    return step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && region_at(step->allocation->span.base);
}

/* Takes the most that the graph will have at once on each card. */
static CUresult prepare_memory(const struct executable *executable)
{
    int64_t live_bytes[MAX_GPUS] = {0};
    int64_t peak_bytes[MAX_GPUS] = {0};
    for (size_t i = 0; i < executable->step_count; i++) {
        const struct step *step = &executable->steps[i];
        if (!step->allocation || is_still_allocated(step))
            continue;
        int card = step->allocation->card;
        int64_t bytes = graph_allocation_bytes(step->allocation);
        live_bytes[card] += step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC ? bytes : -bytes;
        if (peak_bytes[card] < live_bytes[card])
            peak_bytes[card] = live_bytes[card];
    }
    CUresult result = CUDA_SUCCESS;
    for (int card = 0; !result && card < machine->card_count; card++)
        result = graph_memory_prepare(card, peak_bytes[card]);
    return result;
}

static CUresult find_both(CUgraphExec handle, CUstream stream_handle,
                          struct executable **executable, struct stream **stream)
{
    if (!(*executable = object_find(&executable_type, handle)))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = stream_find_for_work(stream_handle, stream);
    return result ? result : capture_refuse(*stream);
}

DRIVER_CALLS(cuGraphUpload, _ptsz, IN_CONTEXT, (CUgraphExec, handle), (CUstream, stream_handle))
{
    struct executable *executable;
    struct stream *stream;
    CUresult result = find_both(handle, stream_handle, &executable, &stream);
    return result ? result : prepare_memory(executable);
}

DRIVER_CALLS(cuGraphInstantiateWithParams, _ptsz, IN_CONTEXT, (CUgraphExec *, handle),
             (CUgraph, source), (CUDA_GRAPH_INSTANTIATE_PARAMS *, params))
{
    if (!params)
        return CUDA_ERROR_INVALID_VALUE;
    cuuint64_t upload = params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    CUresult result = do_cuGraphInstantiateWithFlags(handle, source, params->flags & ~upload);
    if (!result && upload && (result = do_cuGraphUpload(*handle, params->hUploadStream)))
        object_free(*handle);
    params->hErrNode_out = NULL;
    params->result_out = result ? CUDA_GRAPH_INSTANTIATE_ERROR : CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return result;
}

static CUresult run_step(const struct step *step)
{
    switch (step->type) {
    case CU_GRAPH_NODE_TYPE_MEMCPY:
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return transfer_run(&step->transfer, context_current_card());
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return graph_allocation_back(step->allocation);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return region_free(step->allocation->span.base);
    default:
        return CUDA_SUCCESS;
    }
}

DRIVER_CALLS(cuGraphLaunch, _ptsz, IN_CONTEXT, (CUgraphExec, handle), (CUstream, stream_handle))
{
    struct executable *executable;
    struct stream *stream;
    CUresult result = find_both(handle, stream_handle, &executable, &stream);
    if (!result)
        result = work_await_stream(stream);
    if (!result)
        result = find_both(handle, stream_handle, &executable, &stream);
    for (size_t i = 0; !result && i < executable->step_count; i++) {
        const struct step *step = &executable->steps[i];
        if (step->type == CU_GRAPH_NODE_TYPE_KERNEL)
            result = kernel_take_hidden_memory(stream->context);
        else if (is_still_allocated(step))
            result = executable->frees_on_launch ? region_free(step->allocation->span.base)
                                                 : CUDA_ERROR_INVALID_VALUE;
    }
    if (!result)
        result = prepare_memory(executable);
    for (size_t i = 0; !result && i < executable->step_count; i++)
        result = run_step(&executable->steps[i]);
    return result;
}
