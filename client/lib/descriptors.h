/*
 * Fetching a buffer's descriptors from the broker. Each pins its memory wherever it is open, so
 * they are closed on exec, and in a child that another thread forks while they are here.
 */
#pragma once

#include "client/channel/channel.h"

struct descriptors {
    size_t count;
    int fds[MAX_BUFFER_PIECES];
    struct descriptors *next;
};

/* Gets exactly `count` of them, or none. After success, close them as soon as they are imported. */
bool descriptors_fetch(struct descriptors *descriptors, const struct channel *channel,
                       uint64_t lease_id, size_t count, struct failure *failure);
void descriptors_close(struct descriptors *descriptors);
