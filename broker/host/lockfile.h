/* Lock files, so that two daemons never share a socket or a state folder. */
#pragma once

#include <sys/types.h>

#include "proto/values/problem.h"

/*
 * Takes the lock file at `path`, making its folders with `mode` as needed, and returns the
 * descriptor that holds it, or -1. `advice` says how to choose another place.
 */
int lockfile_take(const char *path, mode_t mode, const char *advice, struct problem *problem);
