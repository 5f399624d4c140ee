#include "connections.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>
#include <uthash.h>
#include <utlist.h>

#include "broker/host/clock.h"
#include "broker/host/log.h"
#include "broker/host/nofile.h"
#include "broker/rpc/call/user_limits.h"
#include "proto/contract.h"
#include "proto/values/units.h"

enum {
    RECOUNT_MS = 200 /* at the soonest, since it looks at every connection of the user's */
};

/* nng closes it without a word. That shows when its number is used again, or at a recount. */
struct connection {
    int fd;
    ino_t inode;
    bool was_full;
    struct visitor *visitor;
    struct connection *prev, *next;
    UT_hash_handle hh;
};

struct visitor {
    uint32_t uid;
    struct connection *connections;
    int64_t count;
    int64_t counted_ms, logged_ms;
    struct visitor *next;
};

/* accept() runs on nng's threads, and has no argument to find these by. */
static struct {
    pthread_mutex_t lock;
    char path[MAX_SOCKET_PATH + 1];
    struct connection *by_fd;
    struct visitor *visitors;
    int spare_fd; /* given up when there are no others, to have one to refuse a caller on */
} gate = {.lock = PTHREAD_MUTEX_INITIALIZER, .spare_fd = -1};

static ino_t socket_inode(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static void forget(struct connection *connection)
{
    connection->visitor->count--;
    DL_DELETE(connection->visitor->connections, connection);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): what is freed has left the table. */
    HASH_DEL(gate.by_fd, connection);
    free(connection);
}

static bool remember(struct visitor *visitor, int fd)
{
    struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return false;
    *connection = (struct connection){.fd = fd, .inode = socket_inode(fd), .visitor = visitor};
    HASH_ADD_INT(gate.by_fd, fd, connection);
    if (!connection->hh.tbl) {
        free(connection);
        return false;
    }
    DL_APPEND(visitor->connections, connection);
    visitor->count++;
    return true;
}

static void recount(struct visitor *visitor)
{
    struct connection *connection;
    struct connection *next;
    DL_FOREACH_SAFE (visitor->connections, connection, next)
        if (socket_inode(connection->fd) != connection->inode)
            forget(connection);
    visitor->counted_ms = clock_now_ms();
}

static struct visitor *find_visitor(uint32_t uid)
{
    struct visitor *visitor;
    LL_SEARCH_SCALAR(gate.visitors, visitor, uid, uid);
    if (visitor)
        return visitor;
    visitor = calloc(1, sizeof(*visitor));
    if (visitor) {
        visitor->uid = uid;
        LL_PREPEND(gate.visitors, visitor);
    }
    return visitor;
}

static bool has_room(const struct visitor *visitor, int fd)
{
    return visitor->count < MOST_CONNECTIONS_PER_USER && nofile_is_fair(fd, visitor->count);
}

static void turn_away(struct visitor *visitor, int fd)
{
    char words[256] = REFUSAL_GREETING;
    char *why = words + strlen(words);
    size_t size = sizeof(words) - strlen(words);
    if (visitor->count >= MOST_CONNECTIONS_PER_USER)
        snprintf(why, size,
                 "%d connections are the most for one user: end some of the programs that wait",
                 MOST_CONNECTIONS_PER_USER);
    else
        snprintf(why, size,
                 "the broker has no descriptors to spare, and you have %" PRId64
                 " connections: close some, or have its limit of %" PRId64 " open files raised",
                 visitor->count, nofile_limit());
    send(fd, words, strlen(words), MSG_DONTWAIT | MSG_NOSIGNAL);

    int64_t now_ms = clock_now_ms();
    if (now_ms - visitor->logged_ms >= MINUTE_MS) {
        visitor->logged_ms = now_ms;
        log_line("user %" PRIu32 " is turned away: %s", visitor->uid, why);
    }
}

static bool admit(int fd, bool on_the_spare)
{
    struct connection *earlier;
    HASH_FIND_INT(gate.by_fd, &fd, earlier);
    if (earlier)
        forget(earlier);

    struct ucred peer;
    socklen_t size = sizeof(peer);
    struct visitor *visitor =
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? find_visitor(peer.uid) : NULL;
    if (!visitor)
        return false;
    if (!has_room(visitor, fd) && clock_now_ms() - visitor->counted_ms >= RECOUNT_MS)
        recount(visitor);
    if (!on_the_spare && has_room(visitor, fd))
        return remember(visitor, fd);
    turn_away(visitor, fd);
    return false;
}

static void drop_spare(void)
{
    if (gate.spare_fd >= 0)
        close(gate.spare_fd);
    gate.spare_fd = -1;
}

/* nng's listener never blocks. */
static int accept_if_admitted(int listener, struct sockaddr *address, socklen_t *length, int flags)
{
    int fd = (int)syscall(SYS_accept4, listener, address, length, flags);
    bool on_the_spare = fd < 0 && (errno == EMFILE || errno == ENFILE);
    if (on_the_spare) {
        drop_spare();
        fd = (int)syscall(SYS_accept4, listener, address, length, flags);
    }
    int error = errno;
    if (fd >= 0 && !admit(fd, on_the_spare)) {
        close(fd);
        fd = -1;
        /* After ECONNABORTED nng would try again at once, on the thread that serves everyone. */
        error = EAGAIN;
    }
    if (gate.spare_fd < 0)
        gate.spare_fd = eventfd(0, EFD_CLOEXEC);
    errno = error;
    return fd;
}

static int accept_through_gate(int listener, struct sockaddr *address, socklen_t *length, int flags)
{
    struct sockaddr_un own = {0};
    socklen_t size = sizeof(own);
    getsockname(listener, (struct sockaddr *)&own, &size);

    pthread_mutex_lock(&gate.lock);
    bool ours = own.sun_family == AF_UNIX && gate.path[0] &&
                strncmp(own.sun_path, gate.path, sizeof(own.sun_path)) == 0;
    int fd = ours ? accept_if_admitted(listener, address, length, flags) : -1;
    pthread_mutex_unlock(&gate.lock);
    return ours ? fd : (int)syscall(SYS_accept4, listener, address, length, flags);
}

/* These come before the C library's. Which one nng calls depends on how it was built. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
__attribute__((visibility("default"))) int accept(int listener, __SOCKADDR_ARG address,
                                                  socklen_t *restrict length)
{
    return accept_through_gate(listener, address.__sockaddr__, length, 0);
}

__attribute__((visibility("default"))) int accept4(int listener, __SOCKADDR_ARG address,
                                                   socklen_t *restrict length, int flags)
{
    return accept_through_gate(listener, address.__sockaddr__, length, flags);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static bool cut_if_deaf(struct connection *connection)
{
    struct pollfd writable = {.fd = connection->fd, .events = POLLOUT};
    bool was_full = connection->was_full;
    connection->was_full = poll(&writable, 1, 0) == 0;
    if (!was_full || !connection->was_full)
        return false;

    /* Through a copy, since nng may close the number, and another thread take it, at any moment. */
    int copy = dup(connection->fd);
    bool cut = socket_inode(copy) == connection->inode && shutdown(copy, SHUT_RDWR) == 0;
    if (copy >= 0)
        close(copy);
    return cut;
}

int gate_cut_the_deaf(uint32_t uid)
{
    int count = 0;
    pthread_mutex_lock(&gate.lock);
    struct visitor *visitor = find_visitor(uid);
    if (visitor) {
        recount(visitor);
        struct connection *connection;
        DL_FOREACH (visitor->connections, connection)
            count += cut_if_deaf(connection);
    }
    pthread_mutex_unlock(&gate.lock);
    return count;
}

void gate_open(const char *path)
{
    pthread_mutex_lock(&gate.lock);
    snprintf(gate.path, sizeof(gate.path), "%s", path);
    gate.spare_fd = eventfd(0, EFD_CLOEXEC);
    pthread_mutex_unlock(&gate.lock);
}

void gate_close(void)
{
    pthread_mutex_lock(&gate.lock);
    struct connection *connection;
    struct connection *next_connection;
    HASH_ITER (hh, gate.by_fd, connection, next_connection)
        forget(connection);
    struct visitor *visitor;
    struct visitor *next_visitor;
    LL_FOREACH_SAFE (gate.visitors, visitor, next_visitor)
        free(visitor);
    gate.visitors = NULL;
    gate.path[0] = '\0';
    drop_spare();
    pthread_mutex_unlock(&gate.lock);
}
