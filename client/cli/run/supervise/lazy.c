#include "lazy.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/channel/acquire.h"
#include "client/channel/job_env.h"
#include "client/cli/run/launch/environment.h"
#include "client/cli/run/request/ambiguity.h"

/* While this process has no descriptor to accept with. */
enum {
    BACK_OFF_MS = 100
};

static bool watch(const struct lazy *lazy, int fd)
{
    return epoll_ctl(lazy->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) ==
           0;
}

/* The kernel chooses the name, in the abstract namespace: so no file can be left behind. */
bool lazy_open(struct lazy *lazy, const struct request *request, int64_t max_pause_ms,
               const struct channel *broker, struct failure *failure)
{
    *lazy = (struct lazy){.request = request, .max_pause_ms = max_pause_ms};
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if ((lazy->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0 ||
        (lazy->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (lazy->granted_fd = eventfd(0, EFD_CLOEXEC)) < 0 ||
        bind(lazy->listener, (struct sockaddr *)&address, sizeof(address.sun_family)) != 0 ||
        getsockname(lazy->listener, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) !=
            0 ||
        listen(lazy->listener, SOMAXCONN) != 0 || !watch(lazy, lazy->listener))
        return failure_set(failure, PB_ENUM(CODE, INTERNAL), "cannot make a socket for --lazy: %s",
                           strerror(errno));
    memcpy(lazy->name, address.sun_path + 1, sizeof(lazy->name) - 1);
    return channel_init(&lazy->channel, broker->path, failure);
}

__attribute__((format(printf, 3, 4))) static void tell(int waiter, enum lazy_message_type letter,
                                                       const char *format, ...)
{
    char message[LAZY_MESSAGE_SIZE] = {letter};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + 1, sizeof(message) - 1, format, arguments);
    va_end(arguments);
    send(waiter, message, strlen(message), MSG_NOSIGNAL);
}

/* An abstract socket has no permissions, and nobody else may spend this user's quota. */
static bool is_own_user(int fd)
{
    struct ucred peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
           peer.uid == geteuid();
}

static void admit_newcomers(struct lazy *lazy)
{
    for (int fd; (fd = accept4(lazy->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;) {
        int *more = reallocarray(lazy->waiters, lazy->waiter_count + 1, sizeof(*more));
        lazy->waiters = more ? more : lazy->waiters;
        if (more && is_own_user(fd) && watch(lazy, fd))
            lazy->waiters[lazy->waiter_count++] = fd;
        else
            close(fd);
    }
    if (errno != EAGAIN)
        poll(NULL, 0, BACK_OFF_MS);
}

/* A waiter sends nothing, so one whose connection can be read has gone. */
static void drop_leavers(struct lazy *lazy)
{
    size_t kept = 0;
    for (size_t i = 0; i < lazy->waiter_count; i++) {
        if (poll(&(struct pollfd){.fd = lazy->waiters[i], .events = POLLIN}, 1, 0) == 0) {
            lazy->waiters[kept++] = lazy->waiters[i];
            continue;
        }
        close(lazy->waiters[i]);
        if (i == 0)
            *lazy->said.text = '\0';
    }
    lazy->waiter_count = kept;
}

static bool anyone_waits(struct lazy *lazy)
{
    admit_newcomers(lazy);
    drop_leavers(lazy);
    lazy->wanted = lazy->waiter_count || lazy->lease;
    return lazy->waiter_count > 0;
}

/* News goes to one waiter's stderr and not to this process's, so that a notebook shows it. */
static bool on_progress(const PB(Lease) *lease, bool connected, void *context)
{
    struct lazy *lazy = context;
    if (!anyone_waits(lazy))
        return false;
    struct shares_text news = describe_wait(lease, connected);
    if (strcmp(news.text, lazy->said.text) != 0)
        tell(lazy->waiters[0], LAZY_NOTICE, "%s [request %" PRIu64 "]", news.text, lease->id);
    lazy->said = news;
    return true;
}

static void dismiss_all(struct lazy *lazy)
{
    while (lazy->waiter_count)
        close(lazy->waiters[--lazy->waiter_count]);
    *lazy->said.text = '\0';
    lazy->wanted = lazy->lease;
}

static void ask(struct lazy *lazy)
{
    const struct wait_callbacks hooks = {on_progress, lazy, lazy->epoll_fd};
    struct failure failure;
    PB(Lease) *lease = acquire_lease(&lazy->channel, &lazy->request->message, &hooks, &failure);
    channel_close(&lazy->channel);
    if (!lease) {
        /* If it was withdrawn there are none, and whoever has come since gets a new request. */
        for (size_t i = 0; i < lazy->waiter_count; i++)
            tell(lazy->waiters[i], LAZY_REFUSED, "CUDA cannot start: %s", failure.problem.text);
        dismiss_all(lazy);
        return;
    }

    lazy->lease = lease;
    eventfd_write(lazy->granted_fd, 1);
    tell(lazy->waiters[0], LAZY_NOTICE, "%s", describe_announcement(lease).text);
    if (lease->sizing)
        tell(lazy->waiters[0], LAZY_NOTICE, "%s", describe_sizing(lease).text);
    struct shares_text ambiguity = describe_ambiguity(lease, lazy->request, true);
    if (*ambiguity.text)
        tell(lazy->waiters[0], LAZY_NOTICE, "%s", ambiguity.text);
}

static void hand_out(struct lazy *lazy)
{
    const PB(Lease) *lease = lazy->lease;
    struct lease_variables values =
        lease_variables(lease, &lazy->request->cards, lazy->max_pause_ms);
    for (size_t i = 0; i < lazy->waiter_count; i++)
        tell(lazy->waiters[i], LAZY_GRANTED, "%" PRIu64 " %" PRIu64 " %s", lease->id,
             values.max_pause_ms, values.gpus);
    dismiss_all(lazy);
}

static void *serve(void *context)
{
    struct lazy *lazy = context;
    for (;;) {
        poll(&(struct pollfd){.fd = lazy->epoll_fd, .events = POLLIN}, 1, -1);
        if (anyone_waits(lazy) && !lazy->lease)
            ask(lazy);
        if (lazy->lease)
            hand_out(lazy);
    }
    return NULL;
}

bool lazy_serve(struct lazy *lazy)
{
    pthread_t thread;
    int error = pthread_create(&thread, NULL, serve, lazy);
    if (error)
        close(lazy->listener);
    else
        pthread_detach(thread);
    errno = error;
    return !error;
}
