/*
 * Watching a running job's lease. It has a thread of its own, so that a broker that is away or
 * hangs can never delay a signal or a timer.
 */
#pragma once

#include "client/channel/channel.h"
#include "proto/values/text.h"

struct watcher {
    struct channel channel;
    uint64_t lease_id;
    int64_t submitted_unix_ms; /* a broker with a new database gives the id to another lease */
    int event_fd;              /* to read each struct lease_event from */
    int write_fd;
    int64_t last_notice_unix_ms; /* of the last idle notice that was forwarded */
};

struct lease_event {
    enum {
        EVENT_LOST, /* the broker no longer has the lease */
        EVENT_MUST_STOP,
        EVENT_IDLE,
    } kind;
    PB(Cause) cause;
    struct text reason;
};

/* `watcher` must last until the process ends. Only EVENT_IDLE is followed by more events. */
bool watcher_start(struct watcher *watcher, const struct channel *broker, const PB(Lease) *lease);
