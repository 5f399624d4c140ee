#include "stat.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* As proc(5) numbers them. */
enum {
    FIELD_STATE = 3,
    FIELD_PARENT = 4,
    FIELD_THREADS = 20,
    FIELD_START = 22,
    FIELD_ARGUMENTS_START = 48,
    FIELD_ARGUMENTS_END = 49,
};

bool procfs_stat(uint32_t pid, struct process_stat *process)
{
    char path[32], text[2048];
    snprintf(path, sizeof(path), "/proc/%" PRIu32 "/stat", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    struct stat file = {0};
    fstat(fd, &file);
    ssize_t length = read(fd, text, sizeof(text) - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';

    /* The second field is the program's name, which may hold spaces and parentheses. */
    char *rest = strrchr(text, ')');
    const char *fields[FIELD_ARGUMENTS_END + 1];
    for (int i = FIELD_STATE - 1; i <= FIELD_ARGUMENTS_END; i++)
        fields[i] = strsep(&rest, " ") ?: "";

    *process = (struct process_stat){
        .pid = (pid_t)pid,
        .parent_pid = (pid_t)strtol(fields[FIELD_PARENT], NULL, 10),
        .start_ticks = strtoull(fields[FIELD_START], NULL, 10),
        .uid = file.st_uid,
        .stopped = *fields[FIELD_STATE] == 'T',
        .exited =
            strpbrk(fields[FIELD_STATE], "ZX") && strtol(fields[FIELD_THREADS], NULL, 10) <= 1,
        .arguments_start = strtoull(fields[FIELD_ARGUMENTS_START], NULL, 10),
        .arguments_end = strtoull(fields[FIELD_ARGUMENTS_END], NULL, 10),
    };
    return *fields[FIELD_START];
}
