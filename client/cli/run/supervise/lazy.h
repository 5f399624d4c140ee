/*
 * --lazy: asking for the lease when one of the job's processes starts CUDA, and for as long as any
 * waits. job_env.h has what passes between them. It has a thread of its own, as the watcher has.
 */
#pragma once

#include <stdatomic.h>

#include "client/cli/run/request/request.h"
#include "client/cli/views/announcements.h"

struct lazy {
    char name[16]; /* the socket's */

    /* These three are for any thread. */
    _Atomic(PB(Lease) *) lease; /* NULL until it is granted, and then never changed */
    int granted_fd;             /* readable from then on */
    atomic_bool wanted;         /* a process has asked, and has not been refused or given up */

    const struct request *request;
    int64_t max_pause_ms;
    struct channel channel;
    int listener;
    int epoll_fd; /* for the listener and the waiters */
    int *waiters; /* their connections, oldest first */
    size_t waiter_count;
    struct shares_text said; /* to the oldest */
};

/* `lazy` and `request` must last until the process ends. */
bool lazy_open(struct lazy *lazy, const struct request *request, int64_t max_pause_ms,
               const struct channel *broker, struct failure *failure);

/* Starts the thread. Fails with errno, and the job's processes are then turned away. */
bool lazy_serve(struct lazy *lazy);
