/* The options of `gpubroker run`. Those that it shares with `reserve` are in request/request.c. */
#pragma once

#include "client/cli/run/request/request.h"

struct run_options {
    struct request request;
    char **command;
    const char *max_mem_text; /* as --max-mem gave it, or NULL */
    const char *log_path;
    int64_t max_pause_ms; /* negative for the broker's own setting */
    int64_t grace_ms;
    bool lazy, detach, container;
};

/* Exits if they are wrong. */
void parse_run_options(int argc, char **argv, struct run_options *options);
