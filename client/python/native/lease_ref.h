/*
 * A lease that is released when the last of its users lets go. They are counted here and not in
 * Python, since frameworks let go on any thread, and after the interpreter has gone.
 */
#pragma once

#include <gpulease.h>
#include <stdatomic.h>

/* Called through ctypes, or by a framework. None is part of the package's interface. */
#define EXPORTED __attribute__((visibility("default")))

struct hold {
    gpulease *lease; /* first, for gpulease_acquire() to fill in */
    atomic_long users;
};

/* With one user, and no lease yet. NULL without memory. */
EXPORTED struct hold *hold_create(void);
EXPORTED void hold_take(struct hold *hold);
EXPORTED gpulease_result hold_drop(struct hold *hold);
