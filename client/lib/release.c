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

struct overdue {
    struct overdue *next;
    struct channel channel; /* closed; it says which broker */
    uint64_t id;
    pid_t pid; /* a forked child inherits the list, but owes nothing */
};

/* Only pushed to and taken whole, so it needs no lock that a fork could catch held. */
static struct overdue *_Atomic overdue_list;

static void remember(struct channel *channel, uint64_t id)
{
    struct overdue *overdue = malloc(sizeof(*overdue));
    if (!overdue)
        return;
    channel_close(channel);
    *overdue = (struct overdue){overdue_list, *channel, id, getpid()};
    while (!atomic_compare_exchange_weak(&overdue_list, &overdue->next, overdue))
        continue;
}

bool give_back(struct channel *channel, uint64_t id, int64_t patience_ms, struct failure *failure)
{
    int64_t give_up_ms = monotonic_ms() + patience_ms;
    for (;;) {
        PB(Lease) *lease = release_lease(channel, id, false, failure);
        bool heard = lease || failure->code == PB_ENUM(CODE, NOT_FOUND);
        pb_free(lease);
        if (heard)
            return true;
        if (failure->code != PB_ENUM(CODE, UNAVAILABLE) || monotonic_ms() >= give_up_ms)
            break;
        poll(NULL, 0, RETRY_MS);
    }
    if (failure->code == PB_ENUM(CODE, UNAVAILABLE))
        remember(channel, id);
    return problem_prefix(&failure->problem, "lease %" PRIu64 " is not given back yet", id);
}

void give_back_overdue(uint64_t reopened_id)
{
    struct overdue *next;
    for (struct overdue *overdue = atomic_exchange(&overdue_list, NULL); overdue; overdue = next) {
        struct failure ignored;
        if (overdue->pid == getpid() && overdue->id != reopened_id)
            give_back(&overdue->channel, overdue->id, 0, &ignored);
        channel_close(&overdue->channel);
        next = overdue->next;
        free(overdue);
    }
}
