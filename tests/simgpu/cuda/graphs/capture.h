/* Stream capture, and the calls that it forbids. A forbidden call also spoils the capture. */
#pragma once

#include "tests/simgpu/cuda/streams/stream.h"

/* For a call that allocates, frees or waits outside any stream. */
CUresult capture_check_unsafe_call(void);

CUresult capture_check_work(struct stream *stream);

/* For a call that cannot be captured. Succeeds if the stream is not capturing. */
CUresult capture_refuse(struct stream *stream);

/* The same for every stream of a context. */
CUresult capture_refuse_all(struct context *context);

/* Has `stream` wait for an event that was recorded in that capture, in the stream with that id. */
CUresult capture_wait(struct stream *stream, uint64_t capture_id, uint64_t recorder_id);

void capture_abandon(struct stream *stream);
