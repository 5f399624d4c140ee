/* Calls to the broker with a deadline. Each returns the reply, for pb_free(), or NULL. */
#pragma once

#include "client/channel/channel.h"

PB(GetStatusReply) *get_status(struct channel *channel, uint32_t deadline_ms,
                               struct failure *failure);

/* Waits for the lease to change from what it was at `cursor`. With 0, it does not wait. */
PB(Lease) *watch_lease(struct channel *channel, uint64_t id, uint64_t cursor, uint32_t deadline_ms,
                       struct failure *failure);
