/*
 * Commands that the preload library would not reach. The broker holds a lease's memory until the
 * library draws it, so such a command would be kept out of its own lease.
 */
#pragma once

#include "proto/values/problem.h"

/* Positions are in the command's words. */
struct escape {
    struct problem reason; /* "sudo drops ..."; empty if nothing escapes */
    int front;             /* so many words must come before `gpubroker run`, not after it */
    bool remote;           /* and they lead to another machine */
    bool unreachable;      /* the rest would escape even so, and needs --no-preload */
    bool is_static;        /* because it is linked statically */
    int variables_at;      /* where a container's -e options belong, or 0 */
    const char *engine;    /* the container's, if --container can bring the library in; or NULL */
};

bool find_escape(char *const *command, struct escape *escape);

/* Whether the engine would return at once, and the lease end before the container has joined it. */
bool container_detaches(char *const *command, const struct escape *escape);

/* How many words env, nice and their kin take up before the command that they run. */
int count_wrapper_words(char *const *command);
