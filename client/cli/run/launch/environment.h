/* The job's environment, which is set in this process for the job to inherit. */
#pragma once

#include <limits.h>

#include "client/job/cards.h"

/* For a variable that holds a list, such as LD_PRELOAD. */
void append_to_variable(const char *name, char separator, const char *item);

/* Makes the channel's path absolute, since the job may change folder, and exports it. */
bool export_socket(struct channel *channel, struct failure *failure);

bool find_preload_library(char library[PATH_MAX], struct failure *failure);

/* Adds the preload library to LD_PRELOAD, after the caller's own. */
bool export_preload(struct failure *failure);

/* The values that job_env.h describes. */
struct lease_variables {
    char visible[MAX_LEASE_GPUS * 12];
    char gpus[MAX_LEASE_GPUS * (UUID_TEXT_SIZE + 48)];
    uint64_t max_pause_ms;
};

/* `max_pause_ms` is negative for the broker's own setting. */
struct lease_variables format_lease_variables(const PB(Lease) *lease, const struct cards *cards,
                                              int64_t max_pause_ms);
void export_lease(const PB(Lease) *lease, const struct cards *cards, int64_t max_pause_ms);

/*
 * Replaces export_lease() for a lazy job, whose cards are numbered by their positions in the lease.
 * `gpu_count` is 0 if it is not known.
 */
void export_lazy(const char *socket_name, size_t gpu_count);
