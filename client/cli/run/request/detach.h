/* --detach: going on in the background, out of reach of the terminal and the login. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct detached {
    const char *log_path; /* NULL for one that is named after the lease */
    int log_fd;
    int caller_fd;
};

/*
 * Forks. The child returns true, and keeps the caller's stderr for now, so that a refusal is seen.
 * The caller waits for its word, prints the lease's id, and returns false with its exit code.
 */
bool detach_begin(struct detached *detached, const char *log_path, int *code);

/* The broker has accepted the request: turn to the log, and let the caller go. */
bool detach_finish(struct detached *detached, uint64_t lease_id);
