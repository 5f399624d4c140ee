#include "allocator.h"

#include <stdlib.h>

#include "proto/values/units.h"
#include "result.h"

/* More than one, so that a backlog shrinks while a program goes on freeing. */
enum {
    RECLAIMS_PER_CALL = 8
};

struct pending_free {
    struct pending_free *next;
    struct block *block;
    CUevent idle;
};

/* A reset keeps the primary context's handle, and destroys its events. 0 before CUDA 12. */
static unsigned long long context_id(const struct mapping *mapping)
{
    unsigned long long id;
    return driver.cuCtxGetId && driver.cuCtxGetId(mapping->context, &id) == CUDA_SUCCESS ? id : 0;
}

/* In any capture mode but relaxed, querying an event would invalidate a capture of any stream. */
static bool enter_allocator(struct allocator *allocator, CUstreamCaptureMode *mode,
                            struct failure *failure)
{
    if (context_id(allocator->mapping) != allocator->context_id)
        return FAIL_INVALID(failure,
                            "the device has been reset since this buffer was mapped: release "
                            "the lease, and acquire another");
    if (!CALL_DRIVER(failure, cuCtxPushCurrent, allocator->mapping->context))
        return false;
    *mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!CALL_DRIVER(failure, cuThreadExchangeStreamCaptureMode, mode)) {
        driver.cuCtxPopCurrent(&(CUcontext){0});
        return false;
    }
    pthread_mutex_lock(&allocator->lock);
    return true;
}

static void leave_allocator(struct allocator *allocator, CUstreamCaptureMode mode)
{
    pthread_mutex_unlock(&allocator->lock);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    driver.cuCtxPopCurrent(&(CUcontext){0});
}

static bool query_capture(CUstream stream, bool *captured, struct failure *failure)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver.cuStreamIsCapturing(stream, &status);
    /* The legacy stream gets this error while a blocking stream is being captured. */
    *captured =
        result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE;
    return *captured || check_driver_result(result, "cuStreamIsCapturing", failure);
}

static struct free_queue *choose_queue(struct allocator *allocator, CUstream stream)
{
    struct free_queue *choice = &allocator->queues[(uintptr_t)stream % (FREE_QUEUES - 1)];
    for (struct free_queue *queue = allocator->queues; queue < allocator->queues + FREE_QUEUES;
         queue++) {
        if (queue->stream == stream)
            return queue;
        if (!queue->first)
            choice = queue;
    }
    return choice;
}

static void reclaim_first(struct allocator *allocator, struct free_queue *queue)
{
    struct pending_free *pending = queue->first;
    queue->first = pending->next;
    heap_free(allocator->heap, pending->block);
    pending->next = allocator->spares;
    allocator->spares = pending;
}

static void reclaim_idle(struct allocator *allocator, struct free_queue *queue, size_t max_reclaims)
{
    for (; max_reclaims > 0 && queue->first &&
           driver.cuEventQuery(queue->first->idle) == CUDA_SUCCESS;
         max_reclaims--)
        reclaim_first(allocator, queue);
}

static enum heap_result reclaim_and_alloc(struct allocator *allocator, size_t max_reclaims,
                                          uint64_t bytes, struct block **block)
{
    for (size_t i = 0; i < FREE_QUEUES; i++)
        reclaim_idle(allocator, &allocator->queues[i], max_reclaims);
    return heap_alloc(allocator->heap, bytes, block);
}

static bool create_event(CUevent *event, struct failure *failure)
{
    CUevent created;
    if (!CALL_DRIVER(failure, cuEventCreate, &created, CU_EVENT_DISABLE_TIMING))
        return false;
    *event = created;
    return true;
}

static bool reclaim_behind_barrier(struct allocator *allocator, struct free_queue *queue,
                                   struct failure *failure)
{
    CUstream barrier_stream = allocator->barrier_stream;
    if (!barrier_stream &&
        !CALL_DRIVER(failure, cuStreamCreate, &barrier_stream, CU_STREAM_NON_BLOCKING))
        return false;
    allocator->barrier_stream = barrier_stream;
    if ((!allocator->barrier && !create_event(&allocator->barrier, failure)) ||
        !CALL_DRIVER(failure, cuStreamWaitEvent, barrier_stream, queue->first->idle, 0) ||
        !CALL_DRIVER(failure, cuEventRecord, allocator->barrier, barrier_stream))
        return false;
    allocator->barrier_pending = true;
    reclaim_first(allocator, queue);
    return true;
}

static bool fail_no_space(const struct allocator *allocator, uint64_t bytes, bool captured,
                          struct failure *failure)
{
    const char *remark = captured
                             ? ", but in pieces or with work queued on it, for which a capture "
                               "cannot wait: synchronise before the capture"
                             : ", but in smaller pieces, so free some blocks, or lease more";
    int64_t limit = (int64_t)allocator->mapping->bytes;
    int64_t available = limit - (int64_t)allocator->allocated_bytes;
    failure_set(failure, PB_ENUM(CODE, RESOURCE_EXHAUSTED),
                "the lease of %s has no room for %s: %s is free%s", format_size(limit).text,
                format_size_up((int64_t)bytes).text, format_size(available).text,
                (int64_t)bytes > available ? ", so free some blocks, or lease more" : remark);
    failure->requested = (int64_t)bytes;
    failure->limit = limit;
    failure->available = available;
    return false;
}

static struct block *alloc_block(struct allocator *allocator, uint64_t bytes, CUstream stream,
                                 bool captured, struct failure *failure)
{
    struct block *block = NULL;
    enum heap_result result = reclaim_and_alloc(allocator, RECLAIMS_PER_CALL, bytes, &block);
    if (result == HEAP_FULL)
        result = reclaim_and_alloc(allocator, SIZE_MAX, bytes, &block);

    /* The stream's own blocks come first: it would have waited for their work anyway. */
    bool may_wait = !captured && bytes <= allocator->mapping->bytes - allocator->allocated_bytes;
    size_t own = (size_t)(choose_queue(allocator, stream) - allocator->queues);
    for (size_t i = 0; may_wait && i < FREE_QUEUES; i++) {
        struct free_queue *queue = &allocator->queues[(own + i) % FREE_QUEUES];
        while (result == HEAP_FULL && queue->first) {
            if (!reclaim_behind_barrier(allocator, queue, failure))
                return NULL;
            result = heap_alloc(allocator->heap, bytes, &block);
        }
    }

    if (result == HEAP_NO_HOST_MEMORY)
        fail_no_host_memory(failure);
    else if (result == HEAP_FULL)
        fail_no_space(allocator, bytes, captured, failure);
    return block;
}

static bool wait_for_barrier(struct allocator *allocator, uint64_t bytes, CUstream stream,
                             bool captured, struct failure *failure)
{
    if (allocator->barrier_pending && driver.cuEventQuery(allocator->barrier) == CUDA_SUCCESS)
        allocator->barrier_pending = false;
    if (!allocator->barrier_pending)
        return true;
    if (captured)
        return fail_no_space(allocator, bytes, true, failure);
    return CALL_DRIVER(failure, cuStreamWaitEvent, stream, allocator->barrier, 0);
}

static bool alloc_locked(struct allocator *allocator, uint64_t bytes, CUstream stream,
                         CUdeviceptr *ptr, struct failure *failure)
{
    if (!allocator->heap && !(allocator->heap = heap_create(allocator->mapping->bytes)))
        return fail_no_host_memory(failure);
    bool captured;
    if (!query_capture(stream, &captured, failure))
        return false;
    struct block *block = alloc_block(allocator, bytes, stream, captured, failure);
    if (!block)
        return false;
    if (!wait_for_barrier(allocator, bytes, stream, captured, failure)) {
        heap_free(allocator->heap, block);
        return false;
    }
    allocator->allocated_bytes += block->bytes;
    *ptr = allocator->mapping->ptr + block->offset;
    return true;
}

static struct block *find_allocated_block(const struct allocator *allocator, CUdeviceptr ptr,
                                          struct failure *failure)
{
    const struct mapping *mapping = allocator->mapping;
    uint64_t offset = ptr - mapping->ptr;
    struct block *block = allocator->heap ? heap_find(allocator->heap, offset) : NULL;
    if (block && !block->free_pending)
        return block;
    if (offset >= mapping->bytes)
        FAIL_INVALID(failure,
                     "%#llx is outside the lease, which is %s at %#llx: free it where it came from",
                     ptr, format_size((int64_t)mapping->bytes).text, mapping->ptr);
    else
        FAIL_INVALID(failure,
                     "%#llx has been freed already, or was never allocated: free each pointer from "
                     "gpulease_alloc once",
                     ptr);
    return NULL;
}

static void add_spare(struct allocator *allocator, struct failure *failure)
{
    struct pending_free *spare = calloc(1, sizeof(*spare));
    if (!spare)
        fail_no_host_memory(failure);
    else if (create_event(&spare->idle, failure))
        allocator->spares = spare;
    else
        free(spare);
}

static bool free_locked(struct allocator *allocator, CUdeviceptr ptr, CUstream stream,
                        struct failure *failure)
{
    struct block *block = find_allocated_block(allocator, ptr, failure);
    bool captured;
    if (!block || !query_capture(stream, &captured, failure))
        return false;
    if (captured)
        return FAIL_INVALID(
            failure,
            "%#llx cannot be freed during a capture, since the graph may use it at any "
            "launch: free it after the last one",
            ptr);

    struct free_queue *queue = choose_queue(allocator, stream);
    reclaim_idle(allocator, queue, RECLAIMS_PER_CALL);
    if (!allocator->spares)
        add_spare(allocator, failure);
    if (!allocator->spares || !CALL_DRIVER(failure, cuEventRecord, allocator->spares->idle, stream))
        return false;

    struct pending_free *pending = allocator->spares;
    allocator->spares = pending->next;
    pending->next = NULL;
    pending->block = block;
    *(queue->first ? &queue->last->next : &queue->first) = pending;
    queue->last = pending;
    queue->stream = stream;
    block->free_pending = true;
    allocator->allocated_bytes -= block->bytes;
    return true;
}

bool allocator_alloc(struct allocator *allocator, uint64_t bytes, CUstream stream, CUdeviceptr *ptr,
                     struct failure *failure)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!enter_allocator(allocator, &mode, failure))
        return false;
    bool ok = alloc_locked(allocator, bytes, stream, ptr, failure);
    leave_allocator(allocator, mode);
    return ok;
}

bool allocator_free(struct allocator *allocator, CUdeviceptr ptr, CUstream stream,
                    struct failure *failure)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!enter_allocator(allocator, &mode, failure))
        return false;
    bool ok = free_locked(allocator, ptr, stream, failure);
    leave_allocator(allocator, mode);
    return ok;
}

void allocator_init(struct allocator *allocator, const struct mapping *mapping)
{
    *allocator = (struct allocator){
        .lock = PTHREAD_MUTEX_INITIALIZER, .mapping = mapping, .context_id = context_id(mapping)};
}

static void destroy_pending_frees(struct pending_free *pending, bool with_events)
{
    for (struct pending_free *next; pending; pending = next) {
        next = pending->next;
        if (with_events)
            driver.cuEventDestroy(pending->idle);
        free(pending);
    }
}

void allocator_destroy(struct allocator *allocator)
{
    if (!allocator->heap)
        return;
    bool has_context = context_id(allocator->mapping) == allocator->context_id &&
                       driver.cuCtxPushCurrent(allocator->mapping->context) == CUDA_SUCCESS;
    for (size_t i = 0; i < FREE_QUEUES; i++)
        destroy_pending_frees(allocator->queues[i].first, has_context);
    destroy_pending_frees(allocator->spares, has_context);
    if (has_context && allocator->barrier)
        driver.cuEventDestroy(allocator->barrier);
    if (has_context && allocator->barrier_stream)
        driver.cuStreamDestroy(allocator->barrier_stream);
    if (has_context)
        driver.cuCtxPopCurrent(&(CUcontext){0});
    heap_destroy(allocator->heap);
}
