/* --since and --until. */
#pragma once

#include <stdint.h>

struct period {
    int64_t since_unix_ms, until_unix_ms; /* 0 leaves that end open */
};

#define PERIOD_HELP                                                          \
    "WHEN is a time ago, like 7d or 36h; a local date, like 2031-03-09 or\n" \
    "'2031-03-09 14:05'; or @SECONDS since 1970.\n"

/* Like those of arguments.h, these exit if something is wrong. */
int64_t moment_argument(const char *option, const char *text);
void check_period(const struct period *period);
