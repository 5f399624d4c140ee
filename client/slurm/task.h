/* What happens in each task: as the job's user, on the job's stderr, just before its command. */
#pragma once

#include <slurm/spank.h>

#include "job_lease.h"

/* Takes out what came with the submitter's environment, and names a lease of some other job. */
void forget_inherited_lease(spank_t spank);

/*
 * Waits for the lease, and sets the task's variables. Without a lease, a task that has shards exits
 * here, and one that has whole cards goes on with a warning.
 */
void enter_lease(spank_t spank, struct step *step, const char *preload_library);
