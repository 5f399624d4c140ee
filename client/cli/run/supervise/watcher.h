/*
 * Watching a running job's lease. It has a thread of its own, so that a broker that is away or
 * hangs can never delay a signal or a timer.
 */
#pragma once

#include "client/channel/channel.h"

struct watcher {
    struct channel channel;
    uint64_t lease_id;
    int64_t submitted_unix_ms; /* a broker with a new database gives the id to another lease */
    int news_fd;               /* to read `struct news` from */
    int tell_fd;
    int64_t noticed_unix_ms; /* the last notice of idleness that was passed on */
};

struct news {
    enum {
        NEWS_LOST, /* by the broker. Nothing follows this or the next */
        NEWS_MUST_STOP,
        NEWS_IDLE,
    } kind;
    PB(Cause) cause;
    struct problem reason;
};

/* The thread lasts until the process ends, and so must `watcher`. */
bool watcher_start(struct watcher *watcher, const struct channel *broker, const PB(Lease) *lease);
