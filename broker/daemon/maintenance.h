/* Keeping the database small, in steps too short to hold up a grant. */
#pragma once

#include "broker/broker.h"

struct upkeep {
    int64_t next_ms;     /* for what has grown old */
    uint64_t trimmed_id; /* the last lease as of the last look at each user's fleeting ones */
};

void upkeep_step(struct upkeep *upkeep, struct broker *broker);

/* When there is a step to take even if nothing happens. */
int64_t upkeep_next_ms(const struct upkeep *upkeep, const struct broker *broker);
