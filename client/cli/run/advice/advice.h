/* The command line to use instead: of one that would escape the preload library, or ran short. */
#pragma once

#include "client/channel/channel.h"
#include "client/cli/run/launch/bypass.h"

/* `options` are `run`'s own words, which end where `command` begins. Returns the exit code. */
int advise(const struct escape *escape, char *const *options, char *const *command,
           const char *socket_path);

/* The values point into `options`, or are NULL. */
struct typed {
    char *const *options;
    char *const *command;
    const char *mem;
    const char *max_mem;
    const char *device;
};

/* For a job that failed after a refusal: the cause, and what to try next. */
void advise_after_shortfall(struct channel *channel, const PB(Lease) *lease,
                            const struct typed *typed);
