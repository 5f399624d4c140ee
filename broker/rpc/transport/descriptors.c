#include "descriptors.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <utlist.h>

#include "broker/host/nofile.h"
#include "broker/rpc/call/call.h"
#include "broker/rpc/call/user_limits.h"
#include "broker/rpc/encode/encode.h"
#include "proto/values/text.h"

enum {
    EVENTS_PER_TURN = 256,
    BACKLOG = 1024,
    PAUSE_MS = 100, /* when there are no descriptors to accept with */
};

/*
 * A client gets one answer, and is kept until it has read its descriptors. The kernel limits how
 * many descriptors a process may have in flight, and one user could otherwise use them all up.
 */
struct client {
    int fd;
    struct caller caller;
    size_t unread_count; /* of descriptors; 0 until it has asked */
    struct client *prev, *next;
};

struct descriptors {
    struct broker *broker;
    struct sockaddr_un address;
    int listener, epoll_fd;
    struct client *clients;  /* oldest first */
    int64_t paused_until_ms; /* or NEVER */
};

bool remove_stale_socket(const char *path, struct problem *problem)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return problem_set(problem,
                           "%s exists and is not a socket: move it, or name another with --socket",
                           escaped(path).text);
    return unlink(path) == 0 || problem_set(problem, "cannot remove the old socket %s: %s",
                                            escaped(path).text, strerror(errno));
}

static bool poll_listener(struct descriptors *descriptors, int operation, uint32_t events)
{
    struct epoll_event event = {.events = events};
    return epoll_ctl(descriptors->epoll_fd, operation, descriptors->listener, &event) == 0;
}

struct descriptors *descriptors_open(struct broker *broker, const char *path,
                                     struct problem *problem)
{
    struct descriptors *descriptors = malloc(sizeof(*descriptors));
    if (!descriptors) {
        problem_set(problem, "out of memory");
        return NULL;
    }
    *descriptors = (struct descriptors){
        .broker = broker, .address.sun_family = AF_UNIX, .paused_until_ms = NEVER};
    char *own_path = descriptors->address.sun_path;
    snprintf(own_path, sizeof(descriptors->address.sun_path), "%s" DESCRIPTOR_SOCKET_SUFFIX, path);
    if (!remove_stale_socket(own_path, problem)) {
        free(descriptors);
        return NULL;
    }

    descriptors->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    descriptors->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptors->listener >= 0 &&
        bind(descriptors->listener, (struct sockaddr *)&descriptors->address,
             sizeof(descriptors->address)) == 0 &&
        chmod(own_path, 0666) == 0 && listen(descriptors->listener, BACKLOG) == 0 &&
        poll_listener(descriptors, EPOLL_CTL_ADD, EPOLLIN))
        return descriptors;

    problem_set(problem, "cannot listen on %s: %s", escaped(own_path).text, strerror(errno));
    descriptors_close(descriptors);
    return NULL;
}

static void drop_client(struct descriptors *descriptors, struct client *client)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is in the list. */
    DL_DELETE(descriptors->clients, client);
    close(client->fd);
    free(client);
}

void descriptors_close(struct descriptors *descriptors)
{
    if (!descriptors)
        return;
    while (descriptors->clients)
        drop_client(descriptors, descriptors->clients);
    unlink(descriptors->address.sun_path);
    close(descriptors->listener);
    close(descriptors->epoll_fd);
    free(descriptors);
}

int descriptors_fd(const struct descriptors *descriptors)
{
    return descriptors->epoll_fd;
}

int64_t descriptors_next_ms(const struct descriptors *descriptors)
{
    return descriptors->paused_until_ms;
}

static const struct buffer_handles *find_handles(const struct broker *broker, struct call *call,
                                                 const uint8_t *bytes, size_t length)
{
    PB(FetchRequest) *request = gpubroker__v1__fetch_request__unpack(NULL, length, bytes);
    if (!request) {
        call_fail(call, PB_ENUM(CODE, INVALID_ARGUMENT),
                  "the %zu-byte message could not be decoded: send a gpubroker.v1.FetchRequest",
                  length);
        return NULL;
    }
    uint64_t id = request->lease_id;
    pb_free(request);

    const struct lease *lease = ledger_find(broker->ledger, id);
    const struct buffer_handles *handles = lease ? handles_for(broker, lease, &call->caller) : NULL;
    if (handles && handles->piece_count)
        return handles;
    if (lease && lease->holders &&
        (lease->user->uid != call->caller.uid || !lease_holder(lease, call->caller.pid)))
        call_fail(call, PB_ENUM(CODE, PERMISSION_DENIED),
                  "lease %" PRIu64 " is another process's: only that one may map it", id);
    else
        call_fail(call, PB_ENUM(CODE, NOT_FOUND),
                  "the broker has no descriptors for lease %" PRIu64 ": acquire a new buffer", id);
    return NULL;
}

static bool send_reply(int fd, struct call *call, const struct buffer_handles *handles)
{
    ProtobufCBinaryData bytes = call_pack_reply(call);
    struct iovec part = {bytes.data, bytes.len};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(handles->fds))];
    } control = {0};

    if (handles) {
        size_t size = handles->piece_count * sizeof(int);
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), handles->fds, size);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(size);
    }
    return bytes.data && sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

static bool has_read_all(const struct client *client)
{
    /* The kernel counts a message as hundreds of bytes, and as 1 while it tells us that it went. */
    int unread_bytes = 0;
    return ioctl(client->fd, SIOCOUTQ, &unread_bytes) < 0 || unread_bytes <= 1;
}

static bool leaves_too_many_unread(const struct descriptors *descriptors, uint32_t uid)
{
    int64_t count = 0;
    const struct client *client;
    DL_FOREACH (descriptors->clients, client)
        count += client->caller.uid == uid ? (int64_t)client->unread_count : 0;
    return count >= nofile_limit() / 8;
}

static void answer_fetch(struct descriptors *descriptors, struct client *client,
                         const uint8_t *bytes, size_t length)
{
    struct call call = {.caller = client->caller};
    const struct buffer_handles *handles = NULL;
    if (leaves_too_many_unread(descriptors, client->caller.uid))
        call_fail(&call, PB_ENUM(CODE, UNAVAILABLE),
                  "your processes have not read the descriptors that they asked for: end those "
                  "that are stuck, and ask again");
    else
        handles = find_handles(descriptors->broker, &call, bytes, length);
    if (send_reply(client->fd, &call, handles) && handles)
        client->unread_count = handles->piece_count;
    arena_free(&call.arena);
}

/* Events are edge-triggered, and one comes when the client takes the reply or discards it. */
static void serve_client(struct descriptors *descriptors, struct client *client)
{
    if (!client->unread_count) {
        uint8_t bytes[256];
        ssize_t length = recv(client->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
        if (length < 0 && errno == EAGAIN)
            return;
        if (length >= 0)
            answer_fetch(descriptors, client, bytes, (size_t)length);
    }
    if (!client->unread_count || has_read_all(client))
        drop_client(descriptors, client);
}

/* A user at their limit loses the oldest connection on which they have sent nothing. */
static bool make_way_for(struct descriptors *descriptors, uint32_t uid, int fd)
{
    int64_t count = 0;
    struct client *silent = NULL;
    struct client *client;
    DL_FOREACH (descriptors->clients, client) {
        count += client->caller.uid == uid;
        if (client->caller.uid == uid && !client->unread_count && !silent)
            silent = client;
    }
    if (count < MAX_FETCHES_PER_USER && nofile_is_fair(fd, count))
        return true;
    if (silent)
        drop_client(descriptors, silent);
    return silent;
}

static void accept_client(struct descriptors *descriptors)
{
    int fd = accept4(descriptors->listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        descriptors->paused_until_ms = descriptors->broker->ledger->now_ms + PAUSE_MS;
        poll_listener(descriptors, EPOLL_CTL_MOD, 0);
    }
    if (fd < 0)
        return;

    struct ucred peer;
    socklen_t size = sizeof(peer);
    struct client *client = NULL;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
        make_way_for(descriptors, peer.uid, fd))
        client = malloc(sizeof(*client));
    if (!client) {
        close(fd);
        return;
    }
    *client = (struct client){.fd = fd, .caller = {peer.uid, peer.gid, (uint32_t)peer.pid}};
    DL_APPEND(descriptors->clients, client);
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = client};
    if (epoll_ctl(descriptors->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
        drop_client(descriptors, client);
}

void descriptors_serve(struct descriptors *descriptors)
{
    if (descriptors->broker->ledger->now_ms >= descriptors->paused_until_ms) {
        descriptors->paused_until_ms = NEVER;
        poll_listener(descriptors, EPOLL_CTL_MOD, EPOLLIN);
    }

    struct epoll_event event;
    for (int i = 0; i < EVENTS_PER_TURN && epoll_wait(descriptors->epoll_fd, &event, 1, 0) == 1;
         i++) {
        if (event.data.ptr)
            serve_client(descriptors, event.data.ptr);
        else
            accept_client(descriptors);
    }
}
