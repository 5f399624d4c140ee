/* What each task does just before its command starts, with the job's user and stderr. */
#pragma once

#include <slurm/spank.h>

#include "job_lease.h"

/* The submitter's environment may name the lease of another job. */
void unset_inherited_lease(spank_t spank);

/*
 * Waits for the lease, and sets the task's variables. Without a lease, a task that has shards exits
 * here, and one that has whole cards goes on with a warning.
 */
void start_task_in_lease(spank_t spank, struct step *step, const char *preload_library);
