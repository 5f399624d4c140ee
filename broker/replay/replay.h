/* Running a list of jobs through the core in simulated time, to try a policy. */
#pragma once

#include "broker/core/model/model.h"
#include "proto/values/problem.h"

struct replay_options {
    const char *jobs_path, *cards;
    const char *schedule_path; /* or NULL */
    bool undeclared, json;
};

/* Returns the exit code, and sets `problem` if that is not 0. */
int replay_run(const struct settings *settings, const struct replay_options *options,
               struct problem *problem);
