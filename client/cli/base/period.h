/* --since and --until. */
#pragma once

#include "arguments.h"

struct period {
    int64_t since_unix_ms, until_unix_ms; /* 0 leaves that end open */
};

#define PERIOD_HELP                                                          \
    "WHEN is a time ago, like 7d or 36h; a local date, like 2031-03-09 or\n" \
    "'2031-03-09 14:05'; or @SECONDS since 1970.\n"

void add_period_options(struct parser *parser, struct period *period);

/* Call after parsing. */
void check_period(const struct period *period);
