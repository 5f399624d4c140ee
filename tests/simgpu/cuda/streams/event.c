/* Events. The time of each is when it was recorded, even if it completes later. */
#include <string.h>
#include <time.h>

#include "tests/simgpu/cuda/graphs/capture.h"
#include "tests/simgpu/cuda/memory/pool.h"
#include "work.h"

#define SHARED_FLAGS (CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING)

struct event {
    struct object object;
    struct context *context;
    unsigned flags;
    bool recorded;
    uint64_t capture_id, stream_id; /* where it was last recorded */
    ticket mark;
    struct timespec time;
};

static const struct object_type event_type = {sizeof(struct event), NULL};

static int card_of_event(CUevent handle)
{
    const struct event *event = object_find(&event_type, handle);
    return event ? event->context->card : NO_CARD;
}

DRIVER_CALL(cuEventCreate, IN_CONTEXT, (CUevent *, handle), (unsigned, flags))
{
    if (!handle || flags & ~(CU_EVENT_BLOCKING_SYNC | SHARED_FLAGS) ||
        (flags & SHARED_FLAGS) == CU_EVENT_INTERPROCESS)
        return CUDA_ERROR_INVALID_VALUE;
    struct event *event = object_new(&event_type, &context_current()->owned);
    if (!event)
        return CUDA_ERROR_OUT_OF_MEMORY;
    event->context = context_current();
    event->flags = flags;
    *handle = (CUevent)event;
    return CUDA_SUCCESS;
}

DRIVER_CALLS(cuEventDestroy, _v2, card_of_event(handle), (CUevent, handle))
{
    if (card_of_event(handle) == NO_CARD)
        return CUDA_ERROR_INVALID_HANDLE;
    object_free(handle);
    return CUDA_SUCCESS;
}

DRIVER_CALLS(cuEventRecord, _ptsz, card_of_event(handle), (CUevent, handle),
             (CUstream, stream_handle))
{
    struct stream *stream;
    CUresult result = stream_find_for_work(stream_handle, &stream);
    if (result)
        return result;
    struct event *event = object_find(&event_type, handle);
    if (!event || event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    event->capture_id = stream->capture.id;
    event->stream_id = stream->id;
    if (stream->capture.graph)
        return CUDA_SUCCESS;
    event->recorded = true;
    clock_gettime(CLOCK_MONOTONIC, &event->time);
    return work_mark(stream, 0, &event->mark);
}

DRIVER_CALL(cuEventQuery, card_of_event(handle), (CUevent, handle))
{
    const struct event *event = object_find(&event_type, handle);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    CUresult result = event->capture_id ? CUDA_ERROR_CAPTURED_EVENT : capture_check_unsafe_call();
    return result || work_is_done(event->mark) ? result : CUDA_ERROR_NOT_READY;
}

DRIVER_CALL(cuEventSynchronize, card_of_event(handle), (CUevent, handle))
{
    CUresult result = do_cuEventQuery(handle);
    if (result && result != CUDA_ERROR_NOT_READY)
        return result;
    int card = card_of_event(handle);
    work_await(((struct event *)handle)->mark);
    pools_synchronize(card);
    return CUDA_SUCCESS;
}

DRIVER_CALLS(cuStreamWaitEvent, _ptsz, card_of_stream(stream_handle), (CUstream, stream_handle),
             (CUevent, handle), (unsigned, flags))
{
    const struct event *event = object_find(&event_type, handle);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    struct stream *stream;
    CUresult result = flags > CU_EVENT_WAIT_EXTERNAL ? CUDA_ERROR_INVALID_VALUE
                                                     : stream_find_for_work(stream_handle, &stream);
    if (result)
        return result;
    if (!stream->capture.graph && !event->capture_id)
        return work_mark(stream, event->mark, &(ticket){0});
    if (!event->capture_id && (!event->recorded || flags == CU_EVENT_WAIT_EXTERNAL))
        return CUDA_SUCCESS;
    return capture_wait(stream, event->capture_id, event->stream_id);
}

static bool is_timed(const struct event *event)
{
    return event && event->recorded && !event->capture_id &&
           !(event->flags & CU_EVENT_DISABLE_TIMING);
}

DRIVER_CALLS(cuEventElapsedTime, _v2, card_of_event(first), (float *, ms), (CUevent, first),
             (CUevent, second))
{
    const struct event *start = object_find(&event_type, first);
    const struct event *end = object_find(&event_type, second);
    if (!is_timed(start) || !is_timed(end))
        return CUDA_ERROR_INVALID_HANDLE;
    return ANSWER(ms, (float)(end->time.tv_sec - start->time.tv_sec) * 1e3F +
                          (float)(end->time.tv_nsec - start->time.tv_nsec) / 1e6F);
}

DRIVER_CALL(cuIpcGetEventHandle, card_of_event(handle), (CUipcEventHandle *, opaque),
            (CUevent, handle))
{
    const struct event *event = object_find(&event_type, handle);
    if (!opaque || !event || !(event->flags & CU_EVENT_INTERPROCESS))
        return CUDA_ERROR_INVALID_HANDLE;
    memset(opaque, 0, sizeof(*opaque));
    memcpy(opaque, &machine->identity, sizeof(machine->identity));
    return CUDA_SUCCESS;
}

/* The other process's work was done when it was submitted, so this event is always complete. */
DRIVER_CALL(cuIpcOpenEventHandle, IN_CONTEXT, (CUevent *, handle), (CUipcEventHandle, opaque))
{
    if (memcmp(&opaque, &machine->identity, sizeof(machine->identity)) != 0)
        return CUDA_ERROR_INVALID_HANDLE;
    return do_cuEventCreate(handle, SHARED_FLAGS);
}
