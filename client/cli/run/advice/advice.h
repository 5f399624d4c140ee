/* Suggesting a command line, for a job that would bypass the preload library or ran short. */
#pragma once

#include "client/channel/channel.h"
#include "client/cli/run/launch/bypass.h"

/* `options` are `run`'s own words, which end where `command` begins. Returns the exit code. */
int advise_on_bypass(const struct bypass *bypass, char *const *options, char *const *command,
                     const char *socket_path);

/* The command line as the user typed it. The three values point into `options`, or are NULL. */
struct command_line {
    char *const *options;
    char *const *command;
    const char *mem;
    const char *max_mem;
    const char *device;
};

/* For a job that failed after it was refused memory: prints the cause, and what to try next. */
void advise_after_shortfall(struct channel *channel, const PB(Lease) *lease,
                            const struct command_line *typed);
