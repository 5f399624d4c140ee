/* --since and --until. */
#pragma once

#include <argp.h>
#include <stdint.h>

struct period {
    int64_t since_unix_ms, until_unix_ms; /* 0 leaves that end open */
};

#define PERIOD_HELP                                                          \
    "WHEN is a time ago, like 7d or 36h; a local date, like 2031-03-09 or\n" \
    "'2031-03-09 14:05'; or @SECONDS since 1970.\n"

/* A child parser. Its input is a struct period. */
extern const struct argp period_argp;
