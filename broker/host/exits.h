/* Learning when processes exit: by pidfd, or by polling /proc when descriptors are short. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct exits;

struct exits *exits_create(void);
void exits_destroy(struct exits *exits);

/* Readable when exits_collect() may have an exit. */
int exits_fd(const struct exits *exits);

/*
 * Watches a process until it exits, and gives its start time, or 0 where /proc hides it. A start
 * time that is already set must match. Fails with ESRCH if that process is gone.
 */
bool exits_watch(struct exits *exits, uint32_t pid, uint64_t *start_ticks);

void exits_collect(struct exits *exits, void (*exited)(uint32_t pid, void *context), void *context);
