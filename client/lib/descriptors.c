#include "descriptors.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_REQUEST_BYTES = 16, /* a tag and a varint */
    MAX_REPLY_BYTES = 2048,
};

/* Held only around system calls that cannot block, so that it never delays a fork for long. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct descriptors *open_sets;

static void close_set(struct descriptors *descriptors)
{
    while (descriptors->count > 0)
        close(descriptors->fds[--descriptors->count]);
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_all_in_child(void)
{
    for (; open_sets; open_sets = open_sets->next)
        close_set(open_sets);
    drop_lock();
}

static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, close_all_in_child);
}

void descriptors_close(struct descriptors *descriptors)
{
    take_lock();
    close_set(descriptors);
    for (struct descriptors **link = &open_sets; *link; link = &(*link)->next)
        if (*link == descriptors) {
            *link = descriptors->next;
            break;
        }
    drop_lock();
}

static bool send_fetch_and_wait(int fd, uint64_t lease_id)
{
    PB(FetchRequest) request = PB_INIT(FETCH_REQUEST);
    request.lease_id = lease_id;
    uint8_t bytes[MAX_REQUEST_BYTES];
    size_t length = protobuf_c_message_pack(&request.base, bytes);
    if (TEMP_FAILURE_RETRY(send(fd, bytes, length, MSG_NOSIGNAL)) < 0)
        return false;

    struct pollfd readable = {.fd = fd, .events = POLLIN};
    int64_t give_up_ms = monotonic_ms() + CALL_DEADLINE_MS;
    for (int64_t left_ms = CALL_DEADLINE_MS; left_ms > 0; left_ms = give_up_ms - monotonic_ms())
        if (poll(&readable, 1, (int)left_ms) > 0)
            return true;
    errno = ETIMEDOUT;
    return false;
}

/* Returns the reply's length, or -1. `*truncated` says that the kernel dropped descriptors. */
static ssize_t receive_reply(int fd, struct iovec reply, struct descriptors *descriptors,
                             bool *truncated)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(descriptors->fds))];
    struct msghdr message = {.msg_iov = &reply,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    take_lock();
    ssize_t length = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = length >= 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        descriptors->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(descriptors->fds, CMSG_DATA(header), descriptors->count * sizeof(int));
        descriptors->next = open_sets;
        open_sets = descriptors;
    }
    drop_lock();

    *truncated = message.msg_flags & MSG_CTRUNC;
    /* Success is an empty Reply, so only its descriptors tell it from the end of the connection. */
    if (length == 0 && !header && !*truncated) {
        errno = ECONNRESET;
        return -1;
    }
    return length;
}

static bool fetch_on_socket(int fd, struct descriptors *descriptors, uint64_t lease_id,
                            size_t count, struct failure *failure)
{
    uint8_t reply[MAX_REPLY_BYTES];
    bool truncated = false;
    ssize_t length = -1;
    if (send_fetch_and_wait(fd, lease_id))
        length = receive_reply(fd, (struct iovec){reply, sizeof(reply)}, descriptors, &truncated);
    if (length < 0)
        return failure_set(failure, PB_ENUM(CODE, UNAVAILABLE),
                           "lost the broker while receiving the buffer: %s", strerror(errno));
    if (!unpack_reply(reply, (size_t)length, NULL, NULL, failure))
        return false;
    if (truncated && descriptors->count < count)
        return failure_set(failure, PB_ENUM(CODE, INTERNAL),
                           "this process could open only %zu of the buffer's %zu descriptors: "
                           "close some files, or raise `ulimit -n`",
                           descriptors->count, count);
    if (truncated || descriptors->count != count)
        return failure_set(failure, PB_ENUM(CODE, INTERNAL),
                           "the broker sent %zu descriptors for a buffer of %zu pieces",
                           descriptors->count, count);
    return true;
}

bool descriptors_fetch(struct descriptors *descriptors, const struct channel *channel,
                       uint64_t lease_id, size_t count, struct failure *failure)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);

    descriptors->count = 0;
    int fd = channel_dial(channel, SOCK_SEQPACKET, DESCRIPTOR_SOCKET_SUFFIX, failure);
    if (fd < 0)
        return false;
    bool ok = fetch_on_socket(fd, descriptors, lease_id, count, failure);
    /* A forked child may have this socket too, and a late reply must not sit in it. */
    shutdown(fd, SHUT_RDWR);
    close(fd);
    if (!ok)
        descriptors_close(descriptors);
    return ok;
}
