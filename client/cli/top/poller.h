/* The broker's status, again and again. A thread asks, so that a stuck broker holds up no key. */
#pragma once

#include "client/channel/channel.h"

struct news {
    PB(GetStatusReply) *status; /* to be freed with pb_free(); NULL if the call failed */
    struct failure failure;
};

/*
 * Returns a descriptor that is readable when there is news, or -1. The thread lasts as long as the
 * process, and takes the caller's signal mask.
 */
int feed_start(int64_t interval_ms);

bool feed_read(int feed, struct news *news);

/* Asks again without waiting for the interval. */
void feed_hurry(int feed);
