/*
 * What Slurm has given a job on this node. A step's variables tell only of that step's part, and
 * may be left over from the job that submitted this one, so the controller is asked.
 */
#pragma once

#include <stddef.h>

#include "proto/contract.h"
#include "proto/values/problem.h"

/* In a job's --comment, which unlike an option or a variable reaches its extern step too. */
#define NO_PRELOAD_COMMENT "gpubroker:no-preload"

struct allocation {
    size_t count; /* of cards; 0 for a job with none */
    struct {
        unsigned number; /* Slurm's, on this node */
        uint64_t shards; /* 0 for the whole card */
    } cards[MAX_LEASE_GPUS];
    bool no_preload;
};

bool find_allocation(uint32_t job_id, const char *node, struct allocation *allocation,
                     struct problem *problem);

/* `detail` is one node's GRES, as `scontrol show job --details` has it. */
bool parse_allocation(const char *detail, struct allocation *allocation, struct problem *problem);
