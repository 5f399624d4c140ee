#include "release.h"

#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/channel/acquire.h"

enum {
    RETRY_MS = 100
};

struct pending_release {
    struct pending_release *next;
    struct channel channel; /* closed, and kept for its path */
    uint64_t id;
    pid_t pid; /* a forked child inherits the list, and must not act on it */
};

/* Only pushed to or taken whole, so it needs no lock, which a fork could leave locked. */
static struct pending_release *_Atomic pending_releases;

static void add_pending_release(struct channel *channel, uint64_t id)
{
    struct pending_release *pending = malloc(sizeof(*pending));
    if (!pending)
        return;
    channel_close(channel);
    *pending = (struct pending_release){pending_releases, *channel, id, getpid()};
    while (!atomic_compare_exchange_weak(&pending_releases, &pending->next, pending))
        continue;
}

bool release_at_broker(struct channel *channel, uint64_t id, int64_t timeout_ms,
                       struct failure *failure)
{
    int64_t give_up_ms = monotonic_ms() + timeout_ms;
    for (;;) {
        PB(Lease) *lease = release_lease(channel, id, false, failure);
        bool released = lease || failure->code == PB_ENUM(CODE, NOT_FOUND);
        pb_free(lease);
        if (released)
            return true;
        if (failure->code != PB_ENUM(CODE, UNAVAILABLE) || monotonic_ms() >= give_up_ms)
            break;
        poll(NULL, 0, RETRY_MS);
    }
    if (failure->code == PB_ENUM(CODE, UNAVAILABLE))
        add_pending_release(channel, id);
    return problem_prefix(&failure->problem, "lease %" PRIu64 " is not released yet", id);
}

void retry_pending_releases(uint64_t reopened_id)
{
    struct pending_release *next;
    for (struct pending_release *pending = atomic_exchange(&pending_releases, NULL); pending;
         pending = next) {
        struct failure ignored;
        if (pending->pid == getpid() && pending->id != reopened_id)
            release_at_broker(&pending->channel, pending->id, 0, &ignored);
        channel_close(&pending->channel);
        next = pending->next;
        free(pending);
    }
}
