/* Choosing the sizes with which to retry a job that failed after it was refused memory. */
#pragma once

#include "client/channel/channel.h"
#include "proto/values/text.h"
#include "proto/values/units.h"

struct retry {
    struct text cause;
    struct text next_step; /* ends in a colon if there is a command to try */

    /* The values of --mem and --max-mem; the first is empty if no size would help. */
    char mem[MAX_LEASE_GPUS * sizeof(struct unit_text)];
    struct unit_text max_mem;
    bool needs_larger_card;
};

/* `lease` must have a shortfall. This asks the broker what the cards and the quota allow. */
struct retry plan_retry(struct channel *channel, const PB(Lease) *lease, bool size_for_each_card);
