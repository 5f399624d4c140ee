/*
 * Telling the broker that this process is done with a lease or a request. A broker that missed the
 * call would keep the lease as long as the process lives, so a release that fails is tried again
 * later.
 */
#pragma once

#include "client/channel/channel.h"

/* Long enough for a restart. gpulease.h states it. */
enum {
    RELEASE_TIMEOUT_MS = 10000
};

/* Tries for `timeout_ms`. If no broker has answered by then, the release is kept as pending. */
bool release_at_broker(struct channel *channel, uint64_t id, int64_t timeout_ms,
                       struct failure *failure);

/* Tries each pending release once, and drops that of `reopened_id`, which may be 0. */
void retry_pending_releases(uint64_t reopened_id);
