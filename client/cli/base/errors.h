/* Printing an error, and the exit code that goes with it. */
#pragma once

#include "client/job/complain.h"

/* Prints the failure, and returns its exit code. */
int fail(const struct failure *failure);

/* Prints an error in the user's arguments or input, and returns EX_USAGE. */
int fail_input(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Returns `allocation`, or exits if it is NULL. Not for use while a job depends on this process. */
void *or_exit(void *allocation) __attribute__((returns_nonnull));
