#include "lockfile.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/values/text.h"

static bool make_folders(const char *path, mode_t mode, const char *advice, struct problem *problem)
{
    const char *last = strrchr(path, '/');
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof(folder), "%.*s", (int)(slash - path), path);

        /* chmod() too, since a strict umask would keep users from the socket. */
        mode_t wanted = slash == last ? mode : 0755;
        if (mkdir(folder, wanted) == 0 ? chmod(folder, wanted) < 0 : errno != EEXIST)
            return problem_set(problem, "cannot create %s: %s; %s", escaped(folder).text,
                               strerror(errno), advice);
    }
    return true;
}

int lockfile_take(const char *path, mode_t mode, const char *advice, struct problem *problem)
{
    if (!make_folders(path, mode, advice, problem))
        return -1;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;

    if (errno == EWOULDBLOCK)
        problem_set(problem, "another gpubrokerd is running, and holds %s; stop it, or %s",
                    escaped(path).text, advice);
    else
        problem_set(problem, "cannot lock %s: %s; %s", escaped(path).text, strerror(errno), advice);
    if (fd >= 0)
        close(fd);
    return -1;
}
