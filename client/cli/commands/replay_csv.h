/* The history as a list of jobs for `gpubrokerd --replay`. */
#pragma once

#include <stdint.h>

#include "proto/wire.h"

/* Initialise with zeros. */
struct replay_list {
    struct replay_job *jobs; /* newest first, as the broker sends them */
    size_t count, capacity;
    size_t never_granted_count;
};

/* `context` points to a struct replay_list. */
void replay_list_add(void *context, const PB(Lease) *lease);

/* Prints the oldest job first. */
void replay_list_print_and_free(struct replay_list *list);
