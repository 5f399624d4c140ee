/* Lines for the job's stderr. */
#pragma once

#include <stdbool.h>

enum topic {
    TOPIC_SETUP,
    TOPIC_PAST_LEASE,
    TOPIC_PAUSE_OVER,
    TOPIC_DEADLOCK,
    TOPIC_STARVED,
    TOPIC_PROGRAM_ERROR,
    TOPIC_UNLEASED_CARD,
    TOPIC_BROKER,
    TOPIC_BROKER_PROCESS,
    TOPIC_COUNT,
    NO_TOPIC,
};

/* Prints at most one line on each topic in ten minutes. Returns whether it printed. */
bool print_notice_limited(enum topic topic, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#define print_notice(...) print_notice_limited(NO_TOPIC, __VA_ARGS__)
