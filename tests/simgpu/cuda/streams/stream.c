#include "stream.h"

#include "tests/simgpu/cuda/device.h"
#include "tests/simgpu/cuda/graphs/capture.h"
#include "tests/simgpu/cuda/memory/pool.h"
#include "work.h"

#define GREATEST_PRIORITY (-5)

static void finish_stream(void *object)
{
    capture_abandon(object);
}

static const struct object_type stream_type = {sizeof(struct stream), finish_stream};

static CUresult new_stream(enum stream_role role, struct stream **stream)
{
    static uint64_t last_id;
    struct context *context = context_current();
    if (!(*stream = object_new(&stream_type, &context->streams)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*stream)->id = ++last_id;
    (*stream)->context = context;
    (*stream)->role = role;
    (*stream)->thread = pthread_self();
    return CUDA_SUCCESS;
}

static bool is_special(CUstream handle)
{
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

CUresult stream_find(CUstream handle, struct stream **stream)
{
    if (!is_special(handle))
        return (*stream = object_find(&stream_type, handle)) ? CUDA_SUCCESS
                                                             : CUDA_ERROR_INVALID_HANDLE;
    CUresult result = context_check_current();
    if (result)
        return result;

    bool per_thread = handle ? handle == CU_STREAM_PER_THREAD : call_is_per_thread();
    enum stream_role role = per_thread ? STREAM_PER_THREAD : STREAM_LEGACY;
    struct object *object = LIST_FIRST(&context_current()->streams);
    for (; object; object = LIST_NEXT(object, link)) {
        *stream = (struct stream *)object;
        if ((*stream)->role == role &&
            (!per_thread || pthread_equal((*stream)->thread, pthread_self())))
            return CUDA_SUCCESS;
    }
    return new_stream(role, stream);
}

CUresult stream_find_for_work(CUstream handle, struct stream **stream)
{
    CUresult result = stream_find(handle, stream);
    return result ? result : capture_check_work(*stream);
}

int card_of_stream(CUstream handle)
{
    if (is_special(handle))
        return context_current_card();
    const struct stream *stream = object_find(&stream_type, handle);
    return stream ? stream->context->card : NO_CARD;
}

DRIVER_CALL(cuCtxGetStreamPriorityRange, IN_CONTEXT, (int *, least), (int *, greatest))
{
    if (least)
        *least = 0;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

DRIVER_CALL(cuStreamCreateWithPriority, IN_CONTEXT, (CUstream *, handle), (unsigned, flags),
            (int, priority))
{
    if (!handle || flags > CU_STREAM_NON_BLOCKING)
        return CUDA_ERROR_INVALID_VALUE;
    struct stream *stream;
    CUresult result = new_stream(STREAM_CREATED, &stream);
    if (result)
        return result;
    stream->flags = flags;
    if (priority < 0)
        stream->priority = priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
    *handle = (CUstream)stream;
    return CUDA_SUCCESS;
}

DRIVER_CALL(cuStreamCreate, IN_CONTEXT, (CUstream *, handle), (unsigned, flags))
{
    return do_cuStreamCreateWithPriority(handle, flags, 0);
}

DRIVER_CALLS(cuStreamDestroy, _v2, card_of_stream(handle), (CUstream, handle))
{
    struct stream *stream = object_find(&stream_type, handle);
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    object_free(stream);
    return CUDA_SUCCESS;
}

DRIVER_CALLS(cuStreamGetCtx, _ptsz, card_of_stream(handle), (CUstream, handle),
             (CUcontext *, context))
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream);
    return result ? result : ANSWER(context, (CUcontext)stream->context);
}

DRIVER_CALLS(cuStreamGetCtx_v2, _ptsz, card_of_stream(handle), (CUstream, handle),
             (CUcontext *, context), (CUgreenCtx *, green_context))
{
    if (green_context)
        *green_context = NULL;
    return do_cuStreamGetCtx(handle, context);
}

DRIVER_CALLS(cuStreamGetDevice, _ptsz, card_of_stream(handle), (CUstream, handle),
             (CUdevice *, device))
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream);
    return result ? result : ANSWER(device, device_of(stream->context->card));
}

DRIVER_CALLS(cuStreamGetFlags, _ptsz, card_of_stream(handle), (CUstream, handle),
             (unsigned *, flags))
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream);
    return result ? result : ANSWER(flags, stream->flags);
}

DRIVER_CALLS(cuStreamGetPriority, _ptsz, card_of_stream(handle), (CUstream, handle),
             (int *, priority))
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream);
    return result ? result : ANSWER(priority, stream->priority);
}

static CUresult mark_end(CUstream handle, ticket *mark)
{
    struct stream *stream;
    CUresult result = stream_find_for_work(handle, &stream);
    if (!result)
        result = capture_refuse(stream);
    return result ? result : work_mark(stream, 0, mark);
}

DRIVER_CALLS(cuStreamQuery, _ptsz, card_of_stream(handle), (CUstream, handle))
{
    ticket mark;
    CUresult result = mark_end(handle, &mark);
    return result || work_is_done(mark) ? result : CUDA_ERROR_NOT_READY;
}

DRIVER_CALLS(cuStreamSynchronize, _ptsz, card_of_stream(handle), (CUstream, handle))
{
    int card = card_of_stream(handle);
    ticket mark;
    CUresult result = mark_end(handle, &mark);
    if (result)
        return result;
    work_await(mark);
    pools_synchronize(card);
    return CUDA_SUCCESS;
}

/* The caller waits for the stream, and runs the function itself. Host nodes are not simulated. */
DRIVER_CALLS(cuLaunchHostFunc, _ptsz, card_of_stream(handle), (CUstream, handle),
             (CUhostFn, function), (void *, argument))
{
    ticket mark;
    CUresult result = function ? mark_end(handle, &mark) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    work_await(mark);
    call_back(function, argument);
    return CUDA_SUCCESS;
}
