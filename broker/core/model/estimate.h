/* What is remembered of a command's runs, to size its next. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uthash.h>

#include "proto/contract.h"

enum key_kind {
    KEY_EXACT,   /* this very command */
    KEY_SIMILAR, /* the same program, with any arguments */
    KEY_COUNT
};

enum {
    REMEMBERED_RUNS = 3
};

/* For a job on several cards, the figures are those of the fullest. */
struct past_run {
    int64_t lease_bytes, peak_bytes;
    int64_t next_bytes;   /* the size that it suggests */
    int64_t needed_bytes; /* 0 if it succeeded; else what it was refused, or its peak */
    int64_t ended_ms;
};

/* One user's runs of one command. The ledger keeps it in memory while a lease refers to it. */
struct estimate {
    struct estimate_name {
        uint32_t uid;
        char key[MAX_KEY_BYTES + 1];
    } name;
    struct past_run runs[REMEMBERED_RUNS]; /* the latest first */
    int run_count;
    bool recalled; /* for the store to set, once it has filled in the runs */

    int64_t references;
    struct estimate *prev, *next; /* in `ledger->unused_estimates` */
    UT_hash_handle hh;
};
