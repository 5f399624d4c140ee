/* Lines for the job's stderr. */
#pragma once

#include <stdbool.h>

enum topic {
    TOPIC_SETUP,
    TOPIC_PAST_LEASE,
    TOPIC_PAUSE_OVER,
    TOPIC_DEADLOCK,
    TOPIC_STARVED,
    TOPIC_OWN_ERROR,
    TOPIC_OTHER_CARD,
    TOPIC_BROKER,
    TOPIC_BROKER_PROCESS,
    TOPIC_COUNT,
};

void notice(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For what can happen again and again: a topic then rests for a while. False if it is resting. */
bool notice_rarely(enum topic topic, const char *format, ...) __attribute__((format(printf, 2, 3)));
