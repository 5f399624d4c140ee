#include "process.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* As proc(5) numbers the fields of /proc/PID/stat. */
enum {
    FIELD_STATE = 3,
    FIELD_PARENT = 4,
    FIELD_START = 22,
    FIELD_ARGUMENTS_START = 48,
    FIELD_ARGUMENTS_END = 49,
};

static bool read_stat(const char *folder, struct process *process)
{
    char text[2048];
    snprintf(text, sizeof(text), "/proc/%s/stat", folder);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof(text) - 1);
    struct stat status = {0};
    fstat(fd, &status);
    close(fd);
    text[length > 0 ? length : 0] = '\0';

    /* The second field is the program's name in brackets, and may hold anything. */
    char *rest = strrchr(text, ')');
    if (!rest || !rest[1])
        return false;
    rest += 2;
    const char *fields[FIELD_ARGUMENTS_END + 1];
    for (int i = FIELD_STATE; i <= FIELD_ARGUMENTS_END; i++)
        if (!(fields[i] = strsep(&rest, " ")))
            return false;

    *process = (struct process){
        .pid = (pid_t)strtol(text, NULL, 10),
        .parent = (pid_t)strtol(fields[FIELD_PARENT], NULL, 10),
        .start_ticks = strtoull(fields[FIELD_START], NULL, 10),
        .uid = status.st_uid,
        .stopped = *fields[FIELD_STATE] == 'T',
        .arguments_start = strtoull(fields[FIELD_ARGUMENTS_START], NULL, 10),
        .arguments_end = strtoull(fields[FIELD_ARGUMENTS_END], NULL, 10),
    };
    return true;
}

/* If not, the numbers in it would name other processes to kill(). */
static bool proc_is_ours(void)
{
    struct process self;
    return read_stat("self", &self) && self.pid == getpid();
}

bool read_process(pid_t pid, struct process *process)
{
    char folder[16];
    snprintf(folder, sizeof(folder), "%d", pid);
    return proc_is_ours() && read_stat(folder, process);
}

static struct process_list list_all(void)
{
    struct process_list list = {0};
    DIR *proc = proc_is_ours() ? opendir("/proc") : NULL;
    if (!proc)
        return list;

    size_t room = 0;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        if (list.count == room) {
            room = 2 * room + 256;
            struct process *larger = reallocarray(list.items, room, sizeof(*larger));
            if (!larger)
                break;
            list.items = larger;
        }
        if (*entry->d_name >= '1' && *entry->d_name <= '9')
            list.count += read_stat(entry->d_name, &list.items[list.count]);
    }
    closedir(proc);
    return list;
}

static bool is_among(const struct process *process, const struct process_list *list)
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

struct process_list list_descendants(const struct process_list *strangers)
{
    /* Breadth first, in place: those found so far are moved to the front. */
    struct process_list all = list_all();
    size_t found = 0;
    for (size_t visited = 0; visited <= found; visited++) {
        pid_t parent = visited ? all.items[visited - 1].pid : getpid();
        for (size_t i = found; i < all.count; i++) {
            struct process process = all.items[i];
            if (process.parent == parent && !is_among(&process, strangers)) {
                all.items[i] = all.items[found];
                all.items[found++] = process;
            }
        }
    }
    return (struct process_list){all.items, found};
}
