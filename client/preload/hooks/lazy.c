#include "lazy.h"

#include <errno.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/channel/channel.h"
#include "client/channel/job_env.h"
#include "client/preload/account/draw.h"
#include "client/preload/account/lock.h"
#include "client/preload/base/device_list.h"
#include "client/preload/base/interrupt.h"
#include "client/preload/base/notice.h"

/* How often to check for a SIGINT that another thread took. */
enum {
    TICK_MS = 100
};

/* Anyone can take an abstract name once it is free, so the listener must be this user's. */
static int connect_to_run(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    struct ucred peer;

    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, length)) == 0 &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
        peer.uid == geteuid())
        return fd;
    close(fd);
    return -1;
}

/* The values go into the environment, for libgpulease and for this process's children. */
static bool apply_grant(char *values)
{
    static const char *const names[] = LAZY_GRANT_VARIABLES;
    const struct job *job = this_job();
    lock_accounts();
    if (!job->gpu_count) {
        for (size_t i = 0; values && i < sizeof(names) / sizeof(*names); i++)
            setenv(names[i], strsep(&values, " "), true);
        read_job();
        if (job->gpu_count) {
            setenv(VISIBLE_VARIABLE, job_devices_by_position(job, getenv(VISIBLE_VARIABLE)).text,
                   true);
            /* So that the lease lasts while this process does, whatever becomes of `run`. */
            account_draw(account_at(0), false);
        }
    }
    unlock_accounts();
    return job->gpu_count > 0;
}

/* The library would ask again at the next cuInit, but NVIDIA's runtime never makes another. */
static bool advise_restart(void)
{
    print_notice(
        "to ask again, restart the program or the notebook's kernel: PyTorch and other programs "
        "on the CUDA runtime start CUDA only once, and keep this error");
    return false;
}

static bool print_run_is_gone(void)
{
    print_notice(
        "CUDA cannot start: the `gpubroker run --lazy` that would get its lease has ended, or is "
        "out of reach. Start this program with a `gpubroker run` of its own");
    return false;
}

static bool await_answer(int fd, unsigned mark)
{
    while (!interrupted_since(mark)) {
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, TICK_MS) <= 0)
            continue;
        char message[LAZY_MESSAGE_SIZE];
        ssize_t length = TEMP_FAILURE_RETRY(recv(fd, message, sizeof(message) - 1, 0));
        if (length <= 0)
            return print_run_is_gone();
        message[length] = '\0';

        if (message[0] == LAZY_GRANTED)
            return apply_grant(message + 1);
        print_notice("%s", message + 1);
        if (message[0] == LAZY_REFUSED)
            return advise_restart();
    }
    print_notice("CUDA cannot start: the wait for its lease was interrupted");
    return advise_restart();
}

bool lazy_await_lease(void)
{
    const char *name = getenv(JOB_LAZY_VARIABLE);
    /* A process that has hidden every card from itself has no use for one. */
    if (this_job()->gpu_count || !name || !*name || !names_a_device(getenv(VISIBLE_VARIABLE)))
        return true;

    int cancel_state = defer_thread_cancellation();
    lock_accounts();
    unsigned mark = interrupt_watch();
    unlock_accounts();

    int fd = connect_to_run(name);
    bool granted = fd < 0 ? print_run_is_gone() : await_answer(fd, mark);
    if (fd >= 0) {
        shutdown(fd, SHUT_RDWR); /* A child forked meanwhile has it too. */
        close(fd);
    }

    lock_accounts();
    interrupt_unwatch();
    unlock_accounts();
    pthread_setcancelstate(cancel_state, NULL);
    return granted;
}
