/* What a graph's allocation nodes will take. */
#pragma once

#include "client/preload/driver/calls.h"
#include "proto/contract.h"

struct footprint {
    int64_t bytes[MAX_LEASE_GPUS]; /* by the card's position in the job */
    bool allocates;
};

/* If a node allocates on a card that is not in the lease, prints why, and returns false. */
bool measure_footprint(CUgraph graph, struct footprint *footprint);
