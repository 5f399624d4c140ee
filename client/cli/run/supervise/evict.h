/* Waiting for released leases to end, and stopping the holders that have no supervisor. */
#pragma once

#include "client/channel/channel.h"

/* Prints when each lease has ended, or why it will not. Uses up the ids; returns the exit code. */
int wait_for_release(struct channel *channel, uint64_t *pending, size_t count, int64_t grace_ms);

/* How many of the lease's holders still exist, and can be seen from this PID namespace. */
size_t count_visible_holders(const PB(Lease) *lease);
