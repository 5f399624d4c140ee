/* The calls that copy and fill. */
#include "tests/simgpu/cuda/graphs/graph.h"
#include "work.h"

static struct place on_host(const void *address)
{
    return (struct place){(CUdeviceptr)address, SIDE_HOST};
}

static struct place on_device(CUdeviceptr address)
{
    return (struct place){address, SIDE_DEVICE};
}

static struct place anywhere(CUdeviceptr address)
{
    return (struct place){address, SIDE_EITHER};
}

static CUresult submit(CUstream handle, struct transfer transfer, bool blocks)
{
    struct stream *stream;
    CUresult result = stream_find_for_work(handle, &stream);
    if (result)
        return result;
    if (!stream->capture.graph)
        return work_transfer(stream, &transfer, blocks);
    struct step step = {
        .type = transfer.pattern_bytes ? CU_GRAPH_NODE_TYPE_MEMSET : CU_GRAPH_NODE_TYPE_MEMCPY,
        .transfer = transfer,
    };
    return graph_add(stream->capture.graph, &step, NULL);
}

static CUresult copy(struct place to, struct place from, size_t bytes, CUstream stream)
{
    return submit(stream, (struct transfer){.to = to, .from = from, .bytes = bytes}, false);
}

static CUresult copy_and_wait(struct place to, struct place from, size_t bytes)
{
    return submit(NULL, (struct transfer){.to = to, .from = from, .bytes = bytes}, true);
}

static CUresult fill(CUdeviceptr to, uint32_t pattern, size_t pattern_bytes, size_t count,
                     CUstream stream)
{
    if (to % pattern_bytes || count > MAX_CARD_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    return submit(stream,
                  (struct transfer){.to = on_device(to),
                                    .bytes = count * pattern_bytes,
                                    .pattern = pattern,
                                    .pattern_bytes = pattern_bytes},
                  false);
}

DRIVER_CALLS(cuMemcpy, _ptds, IN_CONTEXT, (CUdeviceptr, to), (CUdeviceptr, from), (size_t, bytes))
{
    return copy_and_wait(anywhere(to), anywhere(from), bytes);
}

DRIVER_CALLS(cuMemcpyAsync, _ptsz, IN_CONTEXT, (CUdeviceptr, to), (CUdeviceptr, from),
             (size_t, bytes), (CUstream, stream))
{
    return copy(anywhere(to), anywhere(from), bytes, stream);
}

DRIVER_CALLS(cuMemcpyHtoD_v2, _ptds, IN_CONTEXT, (CUdeviceptr, to), (const void *, from),
             (size_t, bytes))
{
    return copy_and_wait(on_device(to), on_host(from), bytes);
}

DRIVER_CALLS(cuMemcpyHtoDAsync_v2, _ptsz, IN_CONTEXT, (CUdeviceptr, to), (const void *, from),
             (size_t, bytes), (CUstream, stream))
{
    return copy(on_device(to), on_host(from), bytes, stream);
}

DRIVER_CALLS(cuMemcpyDtoH_v2, _ptds, IN_CONTEXT, (void *, to), (CUdeviceptr, from), (size_t, bytes))
{
    return copy_and_wait(on_host(to), on_device(from), bytes);
}

DRIVER_CALLS(cuMemcpyDtoHAsync_v2, _ptsz, IN_CONTEXT, (void *, to), (CUdeviceptr, from),
             (size_t, bytes), (CUstream, stream))
{
    return copy(on_host(to), on_device(from), bytes, stream);
}

DRIVER_CALLS(cuMemcpyDtoD_v2, _ptds, IN_CONTEXT, (CUdeviceptr, to), (CUdeviceptr, from),
             (size_t, bytes))
{
    return copy(on_device(to), on_device(from), bytes, NULL);
}

DRIVER_CALLS(cuMemcpyDtoDAsync_v2, _ptsz, IN_CONTEXT, (CUdeviceptr, to), (CUdeviceptr, from),
             (size_t, bytes), (CUstream, stream))
{
    return copy(on_device(to), on_device(from), bytes, stream);
}

DRIVER_CALLS(cuMemcpyPeerAsync, _ptsz, IN_CONTEXT, (CUdeviceptr, to), (CUcontext, to_context),
             (CUdeviceptr, from), (CUcontext, from_context), (size_t, bytes), (CUstream, stream))
{
    if (!to_context || !from_context)
        return CUDA_ERROR_INVALID_CONTEXT;
    return copy(on_device(to), on_device(from), bytes, stream);
}

DRIVER_CALLS(cuMemsetD8_v2, _ptds, IN_CONTEXT, (CUdeviceptr, to), (unsigned char, value),
             (size_t, count))
{
    return fill(to, value, sizeof(value), count, NULL);
}

DRIVER_CALLS(cuMemsetD8Async, _ptsz, IN_CONTEXT, (CUdeviceptr, to), (unsigned char, value),
             (size_t, count), (CUstream, stream))
{
    return fill(to, value, sizeof(value), count, stream);
}

DRIVER_CALLS(cuMemsetD16_v2, _ptds, IN_CONTEXT, (CUdeviceptr, to), (unsigned short, value),
             (size_t, count))
{
    return fill(to, value, sizeof(value), count, NULL);
}

DRIVER_CALLS(cuMemsetD16Async, _ptsz, IN_CONTEXT, (CUdeviceptr, to), (unsigned short, value),
             (size_t, count), (CUstream, stream))
{
    return fill(to, value, sizeof(value), count, stream);
}

DRIVER_CALLS(cuMemsetD32_v2, _ptds, IN_CONTEXT, (CUdeviceptr, to), (unsigned, value),
             (size_t, count))
{
    return fill(to, value, sizeof(value), count, NULL);
}

DRIVER_CALLS(cuMemsetD32Async, _ptsz, IN_CONTEXT, (CUdeviceptr, to), (unsigned, value),
             (size_t, count), (CUstream, stream))
{
    return fill(to, value, sizeof(value), count, stream);
}
