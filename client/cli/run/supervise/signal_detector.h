/*
 * The job shares `run`'s process group, so that the shell and the terminal treat them as one. So a
 * signal sent to the group (Ctrl-C, `kill %1`) reaches the job by itself, and one sent to `run`
 * alone must be passed on, and nothing in a signal says which it was. The witness is one more
 * process in the group, which nobody has a reason to signal: what it got too went to the group.
 */
#pragma once

#include <stdbool.h>
#include <sys/signalfd.h>
#include <sys/types.h>

struct witness {
    pid_t pid; /* 0 when there is none */
    int fd;
};

/* Every signal must be blocked. If it cannot start, some signals will reach the job twice. */
void witness_start(struct witness *witness);
void witness_dismiss(struct witness *witness);

/* To be asked about each signal that this process takes. */
bool went_to_group(struct witness *witness, const struct signalfd_siginfo *taken);
