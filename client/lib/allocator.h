/*
 * Blocks of one mapped buffer, in stream order.
 *
 * A freed block stays out of the heap until an event says that its stream has finished with it.
 * Only when nothing else fits does it go back early, and then every stream that allocates is made
 * to wait for that event, on the device. A stream's handle is never trusted to name the same stream
 * twice, since handles are reused and CU_STREAM_PER_THREAD differs between threads.
 */
#pragma once

#include <pthread.h>

#include "heap.h"
#include "mapping.h"

enum {
    FREE_QUEUES = 16
};

/* Freed blocks, oldest first. With a queue for each stream, a slow stream delays only its own. */
struct free_queue {
    CUstream stream;
    struct pending_free *first, *last;
};

struct allocator {
    pthread_mutex_t lock;
    const struct mapping *mapping;
    unsigned long long context_id;
    _Atomic uint64_t allocated_bytes; /* which may be read without the lock */
    struct heap *heap;                /* NULL until the first allocation */
    struct free_queue queues[FREE_QUEUES];
    struct pending_free *spares; /* kept for their events */

    /* This stream waits for each block that went back early, and then records `barrier`. */
    CUstream barrier_stream;
    CUevent barrier;
    bool barrier_pending;
};

/* Nothing is created on the device until first use. Destroy it before the mapping is closed. */
void allocator_init(struct allocator *allocator, const struct mapping *mapping);
void allocator_destroy(struct allocator *allocator);

/* A block that does not fit fails with CODE_RESOURCE_EXHAUSTED. */
bool allocator_alloc(struct allocator *allocator, uint64_t bytes, CUstream stream, CUdeviceptr *ptr,
                     struct failure *failure);

/* After a failure the block is still allocated. */
bool allocator_free(struct allocator *allocator, CUdeviceptr ptr, CUstream stream,
                    struct failure *failure);
