/*
 * The buffers that this process has mapped. The broker counts a process once however often it opens
 * a buffer, and a classic handle opens only once in a process, so the count is kept here.
 */
#pragma once

#include "allocator.h"
#include "devices.h"
#include "gpulease.h"

struct gpulease {
    struct gpulease *next;
    unsigned handles; /* acquires and opens, less releases */
    uint64_t id;
    int ordinal;
    pid_t pid;
    _Atomic bool acquired;  /* and not just opened, so that it alone may carve the buffer up */
    struct channel channel; /* closed between calls, so that a lease keeps no descriptor */
    struct mapping mapping;
    struct allocator allocator;
};

/*
 * An open excludes the other two. If it overlapped the last release of its buffer, the broker could
 * hear the two in the wrong order. If it overlapped the acquire, both would map it.
 */
void held_begin_open(void);
void held_begin_map_or_release(void);
void held_end(void);

/* Adds a handle to the buffer, and maps it for the first. The caller gives back what fails. */
gpulease *held_add(const struct channel *channel, const PB(Lease) *grant,
                   const struct devices *devices, bool in_job, struct failure *failure);

/* Returns whether that was its last handle. It is then the caller's to close and free. */
bool held_remove(gpulease *lease);
