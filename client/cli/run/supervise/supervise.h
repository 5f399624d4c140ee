/* Seeing a job through, from its start to the release of its lease. */
#pragma once

#include "client/channel/channel.h"
#include "client/cli/run/advice/advice.h"
#include "lazy.h"
#include "proto/values/units.h"

#define DEFAULT_GRACE_MS (10 * SECOND_MS)

/* The value of --grace. It is limited, since a job outstays its lease by that much. */
int64_t grace_argument(const char *text);

struct plan {
    char **command;
    int64_t grace_ms;
    struct typed typed;
};

/* These return `run`'s exit code, or die of the signal that the job died of. */
int supervise(const struct plan *plan, struct channel *channel, const PB(Lease) *lease);
int supervise_lazily(const struct plan *plan, struct channel *channel, struct lazy *lazy);
