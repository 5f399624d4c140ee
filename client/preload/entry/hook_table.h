/* The table of hooks, from which dlsym and cuGetProcAddress answer. */
#pragma once

#include <stdbool.h>

#include "client/preload/driver/calls.h"

struct hook {
    const char *symbol;
    void *function;
    enum call call;

    /* How cuGetProcAddress is asked for this form of the call. `name` is NULL for NVML's calls. */
    const char *name;
    int version;
    bool per_thread;
};

/* Ends with a row whose `symbol` is NULL. */
extern const struct hook hooks[];
