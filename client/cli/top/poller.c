#include "poller.h"

#include "client/job/calls.h"
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

static struct {
    int fd;
    int interval_ms;
} asker;

static void *keep_asking(void *unused)
{
    struct channel channel;
    struct news news = {0};
    bool usable = channel_init(&channel, NULL, &news.failure);
    for (;;) {
        news.status = usable ? get_status(&channel, CALL_DEADLINE_MS, &news.failure) : NULL;
        if (send(asker.fd, &news, sizeof(news), MSG_NOSIGNAL) < 0)
            return unused;

        char nudge;
        if (poll(&(struct pollfd){.fd = asker.fd, .events = POLLIN}, 1, asker.interval_ms) > 0)
            recv(asker.fd, &nudge, 1, 0);
    }
}

int feed_start(int64_t interval_ms)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    asker.fd = ends[1];
    asker.interval_ms = (int)interval_ms;

    pthread_t thread;
    errno = pthread_create(&thread, NULL, keep_asking, NULL);
    if (errno)
        return -1;
    pthread_detach(thread);
    return ends[0];
}

bool feed_read(int feed, struct news *news)
{
    return recv(feed, news, sizeof(*news), MSG_DONTWAIT) == sizeof(*news);
}

void feed_hurry(int feed)
{
    send(feed, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
