/* Reads a list of jobs from a CSV file as people and spreadsheets save it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "proto/contract.h"
#include "proto/values/problem.h"

struct job {
    int line;
    uint32_t user; /* an index into the list's `users` */
    int64_t submit_ms, run_ms, gpus, bytes;

    /* The replay fills these in. */
    bool started;
    int64_t start_ms;
    uint8_t cards[MAX_LEASE_GPUS];
};

struct jobs {
    struct job *items; /* in the file's order */
    size_t count;
    char **users; /* "" when the file names none */
    size_t user_count;
};

/* `jobs` must be freed whether or not this succeeds. */
bool jobs_read(const char *path, struct jobs *jobs, struct problem *problem);
void jobs_free(struct jobs *jobs);
