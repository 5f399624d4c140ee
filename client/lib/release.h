/*
 * Telling the broker that this process has done with a lease or a request. A broker that is away
 * would go on holding it for as long as the process lives, so the news is kept until it is heard.
 */
#pragma once

#include "client/channel/channel.h"

/* Long enough for a restart. gpulease.h states it. */
enum {
    GIVE_BACK_PATIENCE_MS = 10000
};

/* Tries for `patience_ms`. If no broker has answered by then, give_back_overdue() takes over. */
bool give_back(struct channel *channel, uint64_t id, int64_t patience_ms, struct failure *failure);

/* Tries once more for each that was left over, except one that is held again, or 0. */
void give_back_overdue(uint64_t reopened_id);
