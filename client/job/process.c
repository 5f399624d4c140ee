#include "process.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* In a /proc of another PID namespace, the pids would name other processes to kill(). */
static bool is_proc_of_our_namespace(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof(self) - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

bool read_process(pid_t pid, struct process_stat *process)
{
    return is_proc_of_our_namespace() && procfs_stat((uint32_t)pid, process);
}

bool read_holder(const PB(Process) *holder, struct process_stat *process)
{
    return read_process((pid_t)holder->pid, process) && process->start_ticks == holder->start_ticks;
}

static struct process_list list_processes(void)
{
    struct process_list list = {0};
    DIR *proc = is_proc_of_our_namespace() ? opendir("/proc") : NULL;
    if (!proc)
        return list;

    size_t capacity = 0;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        if (list.count == capacity) {
            capacity = 2 * capacity + 256;
            struct process_stat *larger = reallocarray(list.items, capacity, sizeof(*larger));
            if (!larger)
                break;
            list.items = larger;
        }
        uint32_t pid = (uint32_t)strtoul(entry->d_name, NULL, 10);
        list.count += pid && procfs_stat(pid, &list.items[list.count]);
    }
    closedir(proc);
    return list;
}

static bool is_in_list(const struct process_stat *process, const struct process_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].pid == process->pid &&
            list->items[i].start_ticks == process->start_ticks)
            return true;
    return false;
}

bool has_children(void)
{
    siginfo_t child;
    return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

struct process_list list_descendants(const struct process_list *unrelated)
{
    /* A breadth-first search in place: the descendants found so far are moved to the front. */
    struct process_list all = list_processes();
    size_t found = 0;
    for (size_t visited = 0; visited <= found; visited++) {
        pid_t parent = visited ? all.items[visited - 1].pid : getpid();
        for (size_t i = found; i < all.count; i++) {
            struct process_stat process = all.items[i];
            if (process.parent_pid == parent && !is_in_list(&process, unrelated)) {
                all.items[i] = all.items[found];
                all.items[found++] = process;
            }
        }
    }
    return (struct process_list){all.items, found};
}
