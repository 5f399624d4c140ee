#include "canceller.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "result.h"

struct gpulease_canceller {
    atomic_bool cancelled;
    int fd;    /* never read, so that it wakes every waiter */
    pid_t pid; /* a forked child shares the descriptor, and must not wake its parent with it */
};

gpulease_result gpulease_canceller_create(gpulease_canceller **canceller)
{
    struct failure failure;
    if (!canceller) {
        failure_set(&failure, PB_ENUM(CODE, INVALID_ARGUMENT),
                    "gpulease_canceller_create was given NULL: pass the address of a pointer");
        return set_last_error(&failure);
    }

    *canceller = malloc(sizeof(**canceller));
    int fd = *canceller ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    if (fd < 0) {
        failure_set(&failure, PB_ENUM(CODE, INTERNAL), "could not make a canceller: %s",
                    strerror(errno));
        free(*canceller);
        *canceller = NULL;
        return set_last_error(&failure);
    }
    **canceller = (gpulease_canceller){.fd = fd, .pid = getpid()};
    return GPULEASE_OK;
}

void gpulease_cancel(gpulease_canceller *canceller)
{
    if (!canceller)
        return;
    int saved_errno = errno;
    canceller->cancelled = true;
    if (canceller->pid == getpid())
        eventfd_write(canceller->fd, 1);
    errno = saved_errno;
}

void gpulease_canceller_destroy(gpulease_canceller *canceller)
{
    if (canceller)
        close(canceller->fd);
    free(canceller);
}

bool is_cancelled(const gpulease_canceller *canceller)
{
    return canceller && canceller->cancelled;
}

int canceller_fd(const gpulease_canceller *canceller)
{
    return canceller && canceller->pid == getpid() ? canceller->fd : -1;
}
