/*
 * What Slurm has allocated to a job on this node. It comes from slurmctld, since a step's variables
 * cover only that step, and may be left over from the job that submitted this one.
 */
#pragma once

#include <stddef.h>

#include "proto/contract.h"
#include "proto/values/problem.h"

/* Users put this in --comment, which unlike an option or a variable reaches the extern step too. */
#define NO_PRELOAD_COMMENT "gpubroker:no-preload"

struct allocation {
    size_t count; /* of cards; 0 for a job with none */
    struct {
        unsigned number; /* Slurm's number for the card on this node */
        uint64_t shards; /* 0 for the whole card */
    } cards[MAX_LEASE_GPUS];
    bool no_preload;
};

bool find_allocation(uint32_t job_id, const char *node, struct allocation *allocation,
                     struct problem *problem);
