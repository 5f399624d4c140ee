/* What to do about a job that failed after it was refused memory. */
#pragma once

#include "client/channel/channel.h"
#include "proto/values/units.h"

struct remedy {
    struct problem cause;
    struct problem next; /* ends in a colon if there is a command to try */

    /* The values of --mem and --max-mem; the first is empty if no size would help. */
    char mem[MAX_LEASE_GPUS * sizeof(struct unit_text)];
    struct unit_text max_mem;
    bool other_card; /* the one that it ran on is too small */
};

/* The lease has a shortfall. It asks the broker what the cards and the quota allow. */
struct remedy find_remedy(struct channel *channel, const PB(Lease) *lease, bool size_for_each_card);
