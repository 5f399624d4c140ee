/*
 * A counted reference to a lease, which is released when the count reaches 0. The count is kept
 * here and not in Python, since frameworks drop references on any thread, and after the interpreter
 * has gone.
 */
#pragma once

#include <gpulease.h>
#include <stdatomic.h>

/* Called through ctypes, or by a framework. None is part of the package's interface. */
#define EXPORTED __attribute__((visibility("default")))

struct lease_ref {
    gpulease *lease; /* first, for gpulease_acquire() to fill in */
    atomic_long count;
};

/* With a count of 1, and no lease yet. NULL if the host has no memory. */
EXPORTED struct lease_ref *lease_ref_create(void);
EXPORTED void lease_ref_add(struct lease_ref *ref);
EXPORTED gpulease_result lease_ref_drop(struct lease_ref *ref);
