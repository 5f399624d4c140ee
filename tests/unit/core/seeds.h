/* For a test that tries a range of seeds: `NAME_test SEED` replays one, and `FIRST LAST` a range.
 */
#pragma once

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/unit/unit.h"

static int first_seed, last_seed, seed;

/* It is also called when one of the core's own assertions stops the program. */
static inline void fail_with_seed(int signal_number)
{
    (void)signal_number;
    /* NOLINTNEXTLINE(bugprone-signal-handler): abort() comes from the core, not from stdio. */
    fprintf(stderr, "seed %d failed\n", seed);
    _exit(1);
}

static inline void choose_seeds(int argc, char **argv, int count, int long_count)
{
    last_seed = (getenv("GPUBROKER_LONG") ? long_count : count) - 1;
    if (argc > 1)
        first_seed = last_seed = (int)strtol(argv[1], NULL, 10);
    if (argc > 2)
        last_seed = (int)strtol(argv[2], NULL, 10);
    signal(SIGABRT, fail_with_seed);
}
