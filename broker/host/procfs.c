#include "procfs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_start_of(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
    if (fd >= 0)
        close(fd);
    text[length < 0 ? 0 : length] = '\0';
    return length > 0;
}

bool procfs_uid(uint32_t pid, uint32_t *effective_uid)
{
    char path[32], text[1024];
    snprintf(path, sizeof(path), "/proc/%" PRIu32 "/status", pid);
    if (!read_start_of(path, text, sizeof(text)))
        return false;
    const char *line = strstr(text, "\nUid:\t");
    const char *second = line ? strchr(line + strlen("\nUid:\t"), '\t') : NULL;
    if (second)
        *effective_uid = (uint32_t)strtoul(second, NULL, 10);
    return second;
}

bool procfs_is_anothers(uint32_t pid, uint32_t uid)
{
    /* The folder's owner is far cheaper to read, but is root if the process is not dumpable. */
    char path[32];
    struct stat folder;
    snprintf(path, sizeof(path), "/proc/%" PRIu32, pid);
    uint32_t owner;
    return stat(path, &folder) == 0 && folder.st_uid != uid && procfs_uid(pid, &owner) &&
           owner != uid;
}

void procfs_boot_id(char *text, size_t size)
{
    read_start_of("/proc/sys/kernel/random/boot_id", text, size);
    text[strcspn(text, "\n")] = '\0';
}
