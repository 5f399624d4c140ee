/* Processes, as /proc shows them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process {
    pid_t pid;
    pid_t parent;
    uint64_t start_ticks; /* with the pid, it names one process for good */
    uid_t uid;            /* root's, if it may not be traced */
    bool stopped;
    uintptr_t arguments_start, arguments_end; /* in its own memory */
};

struct process_list {
    struct process *items;
    size_t count;
};

bool read_process(pid_t pid, struct process *process);

/*
 * This process's descendants, zombies too and parents first, but for `strangers` and theirs. Free
 * its items. It is empty where /proc is missing or belongs to another PID namespace.
 */
struct process_list list_descendants(const struct process_list *strangers);

/* It costs one system call, where a list of descendants reads all of /proc. */
bool has_children(void);
