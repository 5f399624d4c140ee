/* The protocol's failures as the library's results, and each thread's last one. */
#pragma once

#include "client/channel/channel.h"
#include "gpulease.h"

#define FAIL_INVALID(failure, ...) \
    failure_set(failure, PB_ENUM(CODE, INVALID_ARGUMENT), __VA_ARGS__)

/* Makes the failure the thread's last error, and returns its result. */
gpulease_result set_last_error(const struct failure *failure);

/* The same, for a result that the protocol has no code for. */
gpulease_result set_last_error_as(gpulease_result result, gpulease_cause cause,
                                  const struct failure *failure);

gpulease_cause public_cause(PB(Cause) cause);
