#include "mailbox.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

/* Messages carry pointers. The kernel orders what they point to, and this tells C so. */
static atomic_uint fence;

bool mailbox_open(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
}

bool mailbox_send(int end, const void *message, size_t size)
{
    atomic_fetch_add_explicit(&fence, 1, memory_order_release);
    return TEMP_FAILURE_RETRY(send(end, message, size, MSG_NOSIGNAL)) == (ssize_t)size;
}

bool mailbox_receive(int end, void *message, size_t size, bool wait)
{
    ssize_t length = TEMP_FAILURE_RETRY(recv(end, message, size, wait ? 0 : MSG_DONTWAIT));
    atomic_load_explicit(&fence, memory_order_acquire);
    return length == (ssize_t)size;
}
