#include "poller.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include "client/job/calls.h"

static struct {
    int fd;
    int interval_ms;
} poller;

static void *poll_broker(void *unused)
{
    struct channel channel;
    struct status_update update = {0};
    bool usable = channel_init(&channel, NULL, &update.failure);
    for (;;) {
        update.status = usable ? get_status(&channel, CALL_DEADLINE_MS, &update.failure) : NULL;
        if (send(poller.fd, &update, sizeof(update), MSG_NOSIGNAL) < 0)
            return unused;

        char byte;
        if (poll(&(struct pollfd){.fd = poller.fd, .events = POLLIN}, 1, poller.interval_ms) > 0)
            recv(poller.fd, &byte, 1, 0);
    }
}

int poller_start(int64_t interval_ms)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    poller.fd = ends[1];
    poller.interval_ms = (int)interval_ms;

    pthread_t thread;
    errno = pthread_create(&thread, NULL, poll_broker, NULL);
    if (errno)
        return -1;
    pthread_detach(thread);
    return ends[0];
}

bool poller_read(int poller_fd, struct status_update *update)
{
    return recv(poller_fd, update, sizeof(*update), MSG_DONTWAIT) == sizeof(*update);
}

void poller_refresh(int poller_fd)
{
    send(poller_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
