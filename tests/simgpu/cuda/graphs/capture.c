#include "capture.h"

#include "graph.h"

static LIST_HEAD(, stream) capturing;
static uint64_t last_id;
static _Thread_local CUstreamCaptureMode thread_mode;

static CUresult spoil(struct stream *stream, CUresult result)
{
    for (struct stream *other = LIST_FIRST(&capturing); other; other = LIST_NEXT(other, capturing))
        other->capture.invalidated |= other->capture.id == stream->capture.id;
    return result;
}

static bool is_own(const struct capture *capture)
{
    return pthread_equal(capture->thread, pthread_self());
}

static bool forbids_unsafe_calls(const struct capture *capture)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (is_own(capture))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe_call(void)
{
    for (struct stream *other = LIST_FIRST(&capturing); other; other = LIST_NEXT(other, capturing))
        if (forbids_unsafe_calls(&other->capture))
            return spoil(other, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

/* The legacy stream waits for every blocking stream of its context. */
static struct stream *blocking_capture(const struct stream *stream)
{
    for (struct stream *other = LIST_FIRST(&capturing); other; other = LIST_NEXT(other, capturing))
        if (stream->role == STREAM_LEGACY && other->context == stream->context &&
            other->flags != CU_STREAM_NON_BLOCKING)
            return other;
    return NULL;
}

CUresult capture_check_work(struct stream *stream)
{
    struct stream *blocking = blocking_capture(stream);
    if (blocking)
        return spoil(blocking, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return stream->capture.invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult capture_refuse(struct stream *stream)
{
    return stream->capture.graph ? spoil(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                                 : CUDA_SUCCESS;
}

CUresult capture_refuse_all(struct context *context)
{
    for (struct stream *other = LIST_FIRST(&capturing); other; other = LIST_NEXT(other, capturing))
        if (other->context == context)
            return capture_refuse(other);
    return CUDA_SUCCESS;
}

CUresult capture_wait(struct stream *stream, uint64_t capture_id, uint64_t recorder_id)
{
    if (stream->capture.graph && stream->capture.id != capture_id)
        return spoil(stream, capture_id ? CUDA_ERROR_STREAM_CAPTURE_MERGE
                                        : CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    struct stream *recorder = LIST_FIRST(&capturing);
    while (recorder && (recorder->id != recorder_id || recorder->capture.id != capture_id))
        recorder = LIST_NEXT(recorder, capturing);
    if (!recorder)
        return CUDA_ERROR_CAPTURED_EVENT;

    if (stream->capture.graph) {
        recorder->capture.unjoined &= recorder == stream;
    } else if (stream->role == STREAM_LEGACY) {
        return spoil(recorder, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    } else {
        stream->capture = recorder->capture;
        stream->capture.forked = stream->capture.unjoined = true;
        LIST_INSERT_HEAD(&capturing, stream, capturing);
    }
    return CUDA_SUCCESS;
}

/* Ends it in all of its streams. The graph is the caller's only on success. */
static CUresult end_capture(struct capture capture)
{
    bool unjoined = false;
    for (struct stream *other = LIST_FIRST(&capturing), *next; other; other = next) {
        next = LIST_NEXT(other, capturing);
        if (other->capture.id == capture.id) {
            unjoined |= other->capture.unjoined;
            LIST_REMOVE(other, capturing);
            other->capture = (struct capture){0};
        }
    }
    if (!capture.invalidated && !unjoined)
        return CUDA_SUCCESS;
    object_free(capture.graph);
    return capture.invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                               : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

void capture_abandon(struct stream *stream)
{
    if (stream->capture.graph) {
        stream->capture.invalidated = true;
        end_capture(stream->capture);
    }
}

DRIVER_CALLS(cuStreamBeginCapture_v2, _ptsz, card_of_stream(handle), (CUstream, handle),
             (CUstreamCaptureMode, mode))
{
    struct stream *stream;
    CUresult result = mode > CU_STREAM_CAPTURE_MODE_RELAXED ? CUDA_ERROR_INVALID_VALUE
                                                            : stream_find(handle, &stream);
    if (result)
        return result;
    if (stream->role == STREAM_LEGACY)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture.graph)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = (struct capture){graph_new(), mode, pthread_self(), .id = ++last_id};
    if (!stream->capture.graph)
        return CUDA_ERROR_OUT_OF_MEMORY;
    LIST_INSERT_HEAD(&capturing, stream, capturing);
    return CUDA_SUCCESS;
}

DRIVER_CALLS(cuStreamEndCapture, _ptsz, card_of_stream(handle), (CUstream, handle),
             (CUgraph *, graph))
{
    struct stream *stream;
    CUresult result = graph ? stream_find(handle, &stream) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    *graph = NULL;
    if (!stream->capture.graph)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (stream->capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED && !is_own(&stream->capture))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (stream->capture.forked)
        return spoil(stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    struct capture capture = stream->capture;
    result = end_capture(capture);
    return result ? result : ANSWER(graph, (CUgraph)capture.graph);
}

DRIVER_CALLS(cuStreamIsCapturing, _ptsz, card_of_stream(handle), (CUstream, handle),
             (CUstreamCaptureStatus *, status))
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream);
    if (result)
        return result;
    if (blocking_capture(stream))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    if (stream->capture.invalidated)
        return ANSWER(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    return ANSWER(status, stream->capture.graph ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                : CU_STREAM_CAPTURE_STATUS_NONE);
}

/* Nodes run in the order in which they came, so the next has no dependencies to report. */
DRIVER_CALLS(cuStreamGetCaptureInfo_v3, _ptsz, card_of_stream(handle), (CUstream, handle),
             (CUstreamCaptureStatus *, status), (cuuint64_t *, id), (CUgraph *, graph),
             (const CUgraphNode **, dependencies), (const CUgraphEdgeData **, edges),
             (size_t *, dependency_count))
{
    struct stream *stream;
    CUresult result = do_cuStreamIsCapturing(handle, status) ?: stream_find(handle, &stream);
    if (result || *status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return result;
    (void)ANSWER(id, stream->capture.id);
    (void)ANSWER(graph, (CUgraph)stream->capture.graph);
    (void)ANSWER(dependencies, NULL);
    (void)ANSWER(edges, NULL);
    (void)ANSWER(dependency_count, 0);
    return CUDA_SUCCESS;
}

DRIVER_CALL(cuThreadExchangeStreamCaptureMode, NO_CARD, (CUstreamCaptureMode *, mode))
{
    if (!mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
