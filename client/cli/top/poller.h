/* Polling the broker's status. A thread does it, so that a hung broker delays no key. */
#pragma once

#include "client/channel/channel.h"

struct status_update {
    PB(GetStatusReply) *status; /* to be freed with pb_free(); NULL if the call failed */
    struct failure failure;
};

/*
 * Returns a descriptor that is readable when there is an update, or -1. The thread lasts as long as
 * the process, and inherits the caller's signal mask.
 */
int poller_start(int64_t interval_ms);

bool poller_read(int poller_fd, struct status_update *update);

/* Asks again without waiting for the interval. */
void poller_refresh(int poller_fd);
