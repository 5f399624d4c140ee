/*
 * Fetching a buffer's descriptors from the broker. An open descriptor pins its memory, so they are
 * closed on exec, and in a child that another thread forks while they are open.
 */
#pragma once

#include "client/channel/channel.h"

struct descriptors {
    size_t count;
    int fds[MAX_BUFFER_PIECES];
    struct descriptors *next;
};

/* Gets exactly `count` descriptors, or none. Close them as soon as they are imported. */
bool descriptors_fetch(struct descriptors *descriptors, const struct channel *channel,
                       uint64_t lease_id, size_t count, struct failure *failure);
void descriptors_close(struct descriptors *descriptors);
