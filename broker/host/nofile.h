/*
 * Sharing out the daemon's descriptors. The kernel always gives the lowest free number, so a new
 * descriptor's number says how far the table has filled, and nothing has to be counted.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* To the hard limit: a client takes a socket and a pidfd, and a buffer one for every GiB. */
void nofile_raise(void);
int64_t nofile_limit(void);

/* Whether the table is less than half full, so that an optional descriptor may be kept. */
bool nofile_is_plentiful(int fd);

/*
 * Whether a user who has `held` connections may keep a new one. Each can take four fifths of what
 * the others have left, and the last few descriptors are the daemon's own.
 */
bool nofile_is_fair(int fd, int64_t held);
