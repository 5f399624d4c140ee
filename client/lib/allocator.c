#include "allocator.h"

#include <stdlib.h>

#include "proto/values/units.h"
#include "result.h"

/* More than one, so that a backlog shrinks while a program goes on freeing. */
enum {
    RETIRED_PER_CALL = 8
};

struct retiree {
    struct retiree *next;
    struct block *block;
    CUevent idle;
};

/* A reset keeps the primary context's handle, and destroys its events. 0 before CUDA 12. */
static unsigned long long context_id(const struct mapping *mapping)
{
    unsigned long long id;
    return driver.context_id && driver.context_id(mapping->context, &id) == CUDA_SUCCESS ? id : 0;
}

/* In any other `mode` than relaxed, asking after an event would spoil a capture of any stream. */
static bool enter(struct allocator *allocator, CUstreamCaptureMode *mode, struct failure *failure)
{
    if (context_id(allocator->mapping) != allocator->context_id)
        return INVALID(failure, "the device has been reset since this buffer was mapped: release "
                                "the lease, and acquire another");
    if (!driver_ok(driver.context_push(allocator->mapping->context), "cuCtxPushCurrent", failure))
        return false;
    *mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!driver_ok(driver.exchange_capture_mode(mode), "cuThreadExchangeStreamCaptureMode",
                   failure)) {
        driver.context_pop(&(CUcontext){0});
        return false;
    }
    pthread_mutex_lock(&allocator->lock);
    return true;
}

static void leave(struct allocator *allocator, CUstreamCaptureMode mode)
{
    pthread_mutex_unlock(&allocator->lock);
    driver.exchange_capture_mode(&mode);
    driver.context_pop(&(CUcontext){0});
}

static bool is_captured(CUstream stream, bool *captured, struct failure *failure)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver.stream_is_capturing(stream, &status);
    /* That is the legacy stream, which no work may enter while a blocking one is captured. */
    *captured =
        result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE;
    return *captured || driver_ok(result, "cuStreamIsCapturing", failure);
}

static struct lane *lane_for(struct allocator *allocator, CUstream stream)
{
    struct lane *choice = &allocator->lanes[(uintptr_t)stream % (LANES - 1)];
    for (struct lane *lane = allocator->lanes; lane < allocator->lanes + LANES; lane++) {
        if (lane->stream == stream)
            return lane;
        if (!lane->first)
            choice = lane;
    }
    return choice;
}

static void retire_first(struct allocator *allocator, struct lane *lane)
{
    struct retiree *retiree = lane->first;
    lane->first = retiree->next;
    heap_give(allocator->heap, retiree->block);
    retiree->next = allocator->spares;
    allocator->spares = retiree;
}

static void retire_idle(struct allocator *allocator, struct lane *lane, size_t most)
{
    for (; most > 0 && lane->first && driver.event_query(lane->first->idle) == CUDA_SUCCESS; most--)
        retire_first(allocator, lane);
}

static enum heap_result take_idle(struct allocator *allocator, size_t most_retired, uint64_t bytes,
                                  struct block **block)
{
    for (size_t i = 0; i < LANES; i++)
        retire_idle(allocator, &allocator->lanes[i], most_retired);
    return heap_take(allocator->heap, bytes, block);
}

static bool create_event(CUevent *event, struct failure *failure)
{
    CUevent created;
    if (!driver_ok(driver.event_create(&created, CU_EVENT_DISABLE_TIMING), "cuEventCreate",
                   failure))
        return false;
    *event = created;
    return true;
}

static bool retire_early(struct allocator *allocator, struct lane *lane, struct failure *failure)
{
    CUstream collector = allocator->collector;
    if (!collector && !driver_ok(driver.stream_create(&collector, CU_STREAM_NON_BLOCKING),
                                 "cuStreamCreate", failure))
        return false;
    allocator->collector = collector;
    if ((!allocator->barrier && !create_event(&allocator->barrier, failure)) ||
        !driver_ok(driver.stream_wait(collector, lane->first->idle, 0), "cuStreamWaitEvent",
                   failure) ||
        !driver_ok(driver.event_record(allocator->barrier, collector), "cuEventRecord", failure))
        return false;
    allocator->barrier_pending = true;
    retire_first(allocator, lane);
    return true;
}

static bool no_space(const struct allocator *allocator, uint64_t bytes, const char *remark,
                     struct failure *failure)
{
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

static bool no_space_for_capture(const struct allocator *allocator, uint64_t bytes,
                                 struct failure *failure)
{
    return no_space(allocator, bytes,
                    ", but in pieces or with work queued on it, for which a capture cannot wait: "
                    "synchronise before the capture",
                    failure);
}

static struct block *find_block(struct allocator *allocator, uint64_t bytes, CUstream stream,
                                bool captured, struct failure *failure)
{
    struct block *block = NULL;
    enum heap_result result = take_idle(allocator, RETIRED_PER_CALL, bytes, &block);
    if (result == HEAP_FULL)
        result = take_idle(allocator, SIZE_MAX, bytes, &block);

    /* The stream's own blocks come first: it would have waited for their work anyway. */
    bool may_wait = !captured && bytes <= allocator->mapping->bytes - allocator->allocated_bytes;
    size_t own = (size_t)(lane_for(allocator, stream) - allocator->lanes);
    for (size_t i = 0; may_wait && i < LANES; i++) {
        struct lane *lane = &allocator->lanes[(own + i) % LANES];
        while (result == HEAP_FULL && lane->first) {
            if (!retire_early(allocator, lane, failure))
                return NULL;
            result = heap_take(allocator->heap, bytes, &block);
        }
    }

    if (result == HEAP_NO_HOST_MEMORY)
        no_host_memory(failure);
    else if (result == HEAP_FULL && captured)
        no_space_for_capture(allocator, bytes, failure);
    else if (result == HEAP_FULL)
        no_space(allocator, bytes, ", but in smaller pieces, so free some blocks, or lease more",
                 failure);
    return block;
}

static bool pass_barrier(struct allocator *allocator, uint64_t bytes, CUstream stream,
                         bool captured, struct failure *failure)
{
    if (allocator->barrier_pending && driver.event_query(allocator->barrier) == CUDA_SUCCESS)
        allocator->barrier_pending = false;
    if (!allocator->barrier_pending)
        return true;
    if (captured)
        return no_space_for_capture(allocator, bytes, failure);
    return driver_ok(driver.stream_wait(stream, allocator->barrier, 0), "cuStreamWaitEvent",
                     failure);
}

static bool take(struct allocator *allocator, uint64_t bytes, CUstream stream, CUdeviceptr *ptr,
                 struct failure *failure)
{
    if (!allocator->heap && !(allocator->heap = heap_create(allocator->mapping->bytes)))
        return no_host_memory(failure);
    bool captured;
    if (!is_captured(stream, &captured, failure))
        return false;
    struct block *block = find_block(allocator, bytes, stream, captured, failure);
    if (!block)
        return false;
    if (!pass_barrier(allocator, bytes, stream, captured, failure)) {
        heap_give(allocator->heap, block);
        return false;
    }
    allocator->allocated_bytes += block->bytes;
    *ptr = allocator->mapping->ptr + block->offset;
    return true;
}

static struct block *allocated_block(const struct allocator *allocator, CUdeviceptr ptr,
                                     struct failure *failure)
{
    const struct mapping *mapping = allocator->mapping;
    uint64_t offset = ptr - mapping->ptr;
    struct block *block = allocator->heap ? heap_find(allocator->heap, offset) : NULL;
    if (block && !block->retiring)
        return block;
    if (offset >= mapping->bytes)
        INVALID(failure,
                "%#llx is outside the lease, which is %s at %#llx: free it where it came from", ptr,
                format_size((int64_t)mapping->bytes).text, mapping->ptr);
    else
        INVALID(failure,
                "%#llx has been freed already, or was never allocated: free each pointer from "
                "gpulease_alloc once",
                ptr);
    return NULL;
}

static void add_spare(struct allocator *allocator, struct failure *failure)
{
    struct retiree *spare = calloc(1, sizeof(*spare));
    if (!spare)
        no_host_memory(failure);
    else if (create_event(&spare->idle, failure))
        allocator->spares = spare;
    else
        free(spare);
}

static bool give(struct allocator *allocator, CUdeviceptr ptr, CUstream stream,
                 struct failure *failure)
{
    struct block *block = allocated_block(allocator, ptr, failure);
    bool captured;
    if (!block || !is_captured(stream, &captured, failure))
        return false;
    if (captured)
        return INVALID(failure,
                       "%#llx cannot be freed during a capture, since the graph may use it at any "
                       "launch: free it after the last one",
                       ptr);

    struct lane *lane = lane_for(allocator, stream);
    retire_idle(allocator, lane, RETIRED_PER_CALL);
    if (!allocator->spares)
        add_spare(allocator, failure);
    if (!allocator->spares ||
        !driver_ok(driver.event_record(allocator->spares->idle, stream), "cuEventRecord", failure))
        return false;

    struct retiree *retiree = allocator->spares;
    allocator->spares = retiree->next;
    retiree->next = NULL;
    retiree->block = block;
    *(lane->first ? &lane->last->next : &lane->first) = retiree;
    lane->last = retiree;
    lane->stream = stream;
    block->retiring = true;
    allocator->allocated_bytes -= block->bytes;
    return true;
}

bool allocator_take(struct allocator *allocator, uint64_t bytes, CUstream stream, CUdeviceptr *ptr,
                    struct failure *failure)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!enter(allocator, &mode, failure))
        return false;
    bool ok = take(allocator, bytes, stream, ptr, failure);
    leave(allocator, mode);
    return ok;
}

bool allocator_give(struct allocator *allocator, CUdeviceptr ptr, CUstream stream,
                    struct failure *failure)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!enter(allocator, &mode, failure))
        return false;
    bool ok = give(allocator, ptr, stream, failure);
    leave(allocator, mode);
    return ok;
}

void allocator_init(struct allocator *allocator, const struct mapping *mapping)
{
    *allocator = (struct allocator){
        .lock = PTHREAD_MUTEX_INITIALIZER, .mapping = mapping, .context_id = context_id(mapping)};
}

static void free_retirees(struct retiree *retiree, bool with_events)
{
    for (struct retiree *next; retiree; retiree = next) {
        next = retiree->next;
        if (with_events)
            driver.event_destroy(retiree->idle);
        free(retiree);
    }
}

void allocator_destroy(struct allocator *allocator)
{
    if (!allocator->heap)
        return;
    bool has_context = context_id(allocator->mapping) == allocator->context_id &&
                       driver.context_push(allocator->mapping->context) == CUDA_SUCCESS;
    for (size_t i = 0; i < LANES; i++)
        free_retirees(allocator->lanes[i].first, has_context);
    free_retirees(allocator->spares, has_context);
    if (has_context && allocator->barrier)
        driver.event_destroy(allocator->barrier);
    if (has_context && allocator->collector)
        driver.stream_destroy(allocator->collector);
    if (has_context)
        driver.context_pop(&(CUcontext){0});
    heap_destroy(allocator->heap);
}
