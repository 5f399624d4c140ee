/* Releasing a lease from `top`. `gpubroker release` does it, and goes on if `top` is left. */
#pragma once

#include "client/cli/base/child.h"
#include "proto/wire.h"

/* What the user is asked about, and so what a yes means, wherever the cursor is by then. */
struct proposal {
    uint64_t lease_id; /* 0 when nothing is being asked */
    bool force;
    char question[2048];
};

/* Proposes nothing if there is no such lease or request. */
void propose_release(struct proposal *proposal, const PB(GetStatusReply) *status, uint64_t id);

bool start_release(const struct proposal *proposal, struct child *child, struct problem *problem);
