/* The history as a list of jobs for `gpubrokerd --replay`. */
#pragma once

#include <stdint.h>

#include "proto/wire.h"

/* Start from zero. */
struct replay_list {
    struct replay_job *jobs; /* newest first, as the history comes */
    size_t count, capacity;
    size_t ungranted;
};

/* To the `struct replay_list` that `context` points to. */
void replay_list_add(void *context, const PB(Lease) *lease);

/* Prints it, oldest first, and frees it. */
void replay_list_finish(struct replay_list *list);
