/*
 * Before nng 1.6, a client that connects and closes before the handshake stops the listener for
 * good (nanomsg/nng issue 1518): the greeting fails with EPIPE, which nng takes to mean that the
 * listener itself was closed. This sendmsg() comes before the C library's, and calls it a reset.
 */
#include <nng/nng.h>

#if NNG_MAJOR_VERSION == 1 && NNG_MINOR_VERSION < 6

#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
__attribute__((visibility("default"))) ssize_t sendmsg(int fd, const struct msghdr *message,
                                                       int flags)
{
    ssize_t sent = syscall(SYS_sendmsg, fd, message, flags);
    if (sent < 0 && errno == EPIPE)
        errno = ECONNRESET;
    return sent;
}

#endif
