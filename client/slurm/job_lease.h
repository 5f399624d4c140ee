/*
 * A job's lease on this node, as root sees to it. The slurmstepd of each step is one of the lease's
 * processes, so the lease lasts while any step does, and no crash can leave it behind.
 */
#pragma once

#include "client/channel/channel.h"

struct step {
    uint32_t job_id;
    uid_t uid;
    struct channel channel;
    int64_t wait_ms;    /* for the card's memory */
    int64_t restart_ms; /* for a broker that is away */

    bool sharded;
    PB(Lease) *lease; /* granted or waiting; NULL if the job has no GPU, or else see `failure` */
    struct failure failure;
};

/* Joins the job's lease, and asks for it if this is the first step. It does not wait for memory. */
bool take_lease(struct step *step);

/* Starts a thread that cancels the job if the broker says that its lease must stop. */
void watch_over(const struct step *step);

void leave_lease(struct step *step);

/* After the job: kills those of its processes that got away from Slurm, and keep its lease. */
void end_stragglers(struct channel *channel, uint32_t job_id);
