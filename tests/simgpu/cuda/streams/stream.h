/* Streams. Work is done when it is submitted, unless it is captured, or must wait (work.h). */
#pragma once

#include <pthread.h>

#include "tests/simgpu/cuda/context.h"

enum stream_role {
    STREAM_CREATED,
    STREAM_LEGACY,
    STREAM_PER_THREAD,
};

struct capture {
    struct graph *graph; /* NULL while there is none */
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
    uint64_t id;   /* the same in each of its streams; 0 while there is none */
    bool forked;   /* the stream came in by waiting for an event */
    bool unjoined; /* and no other stream has waited for it yet */
};

struct stream {
    struct object object;
    uint64_t id; /* unlike its handle, never used again */
    struct context *context;
    enum stream_role role;
    pthread_t thread; /* whose it is, for STREAM_PER_THREAD */
    unsigned flags;
    int priority;
    struct capture capture;
    LIST_ENTRY(stream) capturing;
};

/* Takes the special handles too, which mean a stream of the current context. */
CUresult stream_find(CUstream handle, struct stream **stream);

/* The same, for a call that is about to put work in it. */
CUresult stream_find_for_work(CUstream handle, struct stream **stream);

int card_of_stream(CUstream handle);
