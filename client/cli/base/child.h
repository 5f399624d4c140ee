/* Running another program, and keeping what it says. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "proto/values/problem.h"

/* This program's own file. It is empty if /proc does not tell. */
const char *own_path(void);

/* Start from zero. */
struct child {
    pid_t pid; /* 0 unless it is running */
    int out, err;

    /* Once it is over. */
    int code; /* its exit status, or 128 plus the signal, as in a shell */
    char *output, *errors;
};

enum {
    CHILD_SEARCH_PATH = 1 << 0, /* else argv[0] is only a name, and this very program is run */
    CHILD_OWN_SESSION = 1 << 1, /* out of the terminal's reach */
};

/* `argv` ends with NULL. `input` is all of its stdin. */
bool child_start(struct child *child, const char *const *argv, const char *input, unsigned flags,
                 struct problem *problem);

/* Whether it has just ended. Does not wait. */
bool child_reap(struct child *child);

/* Sends SIGKILL, and gives it up: one that is stuck in a driver may never end. */
void child_abandon(struct child *child);

/* Waits until some child may have ended, or until that time by monotonic_ms(). */
void await_children(int64_t until_ms);

/* The last line of its stderr that says something, less "gpubroker: ", as it was written. */
struct problem child_last_words(const struct child *child);

/* One that is still running is left to run. */
void child_free(struct child *child);
