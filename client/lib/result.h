/* The protocol's failures as the library's results, and each thread's last one. */
#pragma once

#include "client/channel/channel.h"
#include "gpulease.h"

#define INVALID(failure, ...) failure_set(failure, PB_ENUM(CODE, INVALID_ARGUMENT), __VA_ARGS__)

/* Always returns false. */
bool no_host_memory(struct failure *failure);

/* Makes it the thread's last error. */
gpulease_result fail_with(const struct failure *failure);

/* The same, for a failure that the protocol has no words for. */
gpulease_result fail_as(gpulease_result result, gpulease_cause cause,
                        const struct failure *failure);

gpulease_cause public_cause(PB(Cause) cause);
