/* Waiting for released leases to be over, and ending the processes that nobody else will. */
#pragma once

#include "client/channel/channel.h"

/* Says of each lease when it is over, or why it will not be. Returns the exit code. */
int await_ends(struct channel *channel, const uint64_t *ids, size_t count, int64_t grace_ms);

/* How many of the lease's processes can be seen from here, and have not exited. */
size_t count_living(const PB(Lease) *lease);
