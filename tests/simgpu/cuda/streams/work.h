/*
 * Work that cannot be done yet. Only cuStreamWaitValue32 holds a stream up, and whatever CUDA
 * orders after that waits here. It moves on when the process next submits, asks or waits.
 */
#pragma once

#include "stream.h"
#include "transfer.h"

/* Names a piece of work, and is never used again. 0 is work that is done. */
typedef uint64_t ticket;

/* Marks the present end of the stream, which from here on also waits for `after`. */
CUresult work_mark(const struct stream *stream, ticket after, ticket *mark);

/* With `blocks`, or with pageable memory at either end, the caller waits for the stream. */
CUresult work_transfer(const struct stream *stream, const struct transfer *transfer, bool blocks);

bool work_is_done(ticket work);

/* These let other threads make calls meanwhile, so any handle may be stale afterwards. */
void work_await(ticket work);
CUresult work_await_stream(const struct stream *stream);
void work_await_context(const struct context *context);

/* The context is being destroyed. */
void work_abandon(const struct context *context);
