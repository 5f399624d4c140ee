/* Releasing a lease from `top`. It runs `gpubroker release`, which continues if `top` exits. */
#pragma once

#include "client/cli/base/child.h"
#include "proto/wire.h"

/* The release that awaits a yes or no. It stays the same if the rows move meanwhile. */
struct release_prompt {
    uint64_t lease_id; /* 0 when nothing is being asked */
    bool force;
    char question[2048];
};

/* Leaves `prompt` unchanged if there is no such lease or request. */
void prepare_release_prompt(struct release_prompt *prompt, const PB(GetStatusReply) *status,
                            uint64_t id);

bool start_release(const struct release_prompt *prompt, struct child *child,
                   struct problem *problem);
