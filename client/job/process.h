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
 * This process's descendants, zombies too and parents first, but for `strangers` and theirs. Free
 * its items. It is empty where /proc is missing or belongs to another PID namespace.
 */
struct process_list list_descendants(const struct process_list *strangers);

/* It costs one system call, where a list of descendants reads all of /proc. */
bool has_children(void);
