/* Reading /proc/PID/stat. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process_stat {
    pid_t pid, parent_pid;
    uint64_t start_ticks; /* tells apart two processes that have had the same pid */
    uid_t uid;            /* root's, if the process may not be traced */
    bool stopped;
    bool exited;                              /* and not yet reaped */
    uintptr_t arguments_start, arguments_end; /* addresses in the process's memory, or 0 */
};

/* Fails for a process that is gone, or hidden by `hidepid`. */
bool procfs_stat(uint32_t pid, struct process_stat *process);
