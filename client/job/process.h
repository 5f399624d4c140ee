/* Processes, as /proc shows them. */
#pragma once

#include "proto/process/stat.h"
#include "proto/wire.h"

struct process_list {
    struct process_stat *items;
    size_t count;
};

bool read_process(pid_t pid, struct process_stat *process);

/* Fails if the broker's pid means another process here: in a container, or after pid reuse. */
bool read_holder(const PB(Process) *holder, struct process_stat *process);

/*
 * This process's descendants, with zombies, parents first. The `unrelated` processes and their
 * descendants are left out. Free its items. It is empty if /proc is missing or belongs to another
 * PID namespace.
 */
struct process_list list_descendants(const struct process_list *unrelated);

/* This costs one system call, whereas list_descendants() reads all of /proc. */
bool has_children(void);
