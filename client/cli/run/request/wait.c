#include "wait.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/channel/acquire.h"
#include "client/cli/base/errors.h"
#include "client/cli/base/signals.h"
#include "client/cli/views/announcements.h"
#include "progress.h"

struct waiter {
    struct progress progress;
    struct detached *detached;
    bool unwanted; /* nobody could be told its id */
};

static volatile sig_atomic_t interruption;
static int wake_fd;

static void note_interruption(int number)
{
    int error = errno;
    interruption = number;
    eventfd_write(wake_fd, 1);
    errno = error;
}

/* Each is caught only once, so that a second Ctrl-C gets past a broker that does not answer. */
static void handle_interruptions(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESETHAND};
    for (int number = 1; number < NSIG; number++)
        if (asks_to_end(number))
            sigaction(number, &action, NULL);
}

static bool still_wanted(struct waiter *waiter, const PB(Lease) *lease)
{
    if (waiter->detached && !interruption) {
        waiter->unwanted = !detach_finish(waiter->detached, lease->id);
        waiter->detached = NULL;
    }
    return !interruption && !waiter->unwanted;
}

static bool on_progress(const PB(Lease) *lease, bool connected, void *context)
{
    struct waiter *waiter = context;
    if (!still_wanted(waiter, lease))
        return false;
    progress_show(&waiter->progress, lease, connected);
    return true;
}

static void announce(const PB(Lease) *lease)
{
    complain("%s", describe_announcement(lease).text);
    if (lease->sizing)
        complain("%s", describe_sizing(lease).text);
}

void abandon_lease(struct channel *channel, const PB(Lease) *lease)
{
    struct failure failure;
    PB(Lease) *released = release_lease(channel, lease->id, false, &failure);
    if (!released)
        complain("lease %" PRIu64 " could not be given back: %s", lease->id, failure.problem.text);
    pb_free(released);
}

int obtain_lease(struct channel *channel, const PB(AcquireRequest) *request,
                 struct detached *detached, PB(Lease) **lease)
{
    struct waiter waiter = {.progress.since_ms = monotonic_ms(), .detached = detached};
    wake_fd = eventfd(0, EFD_CLOEXEC);
    const struct wait_callbacks hooks = {on_progress, &waiter, wake_fd};
    struct failure failure;

    handle_interruptions(note_interruption);
    *lease = acquire_lease(channel, request, &hooks, &failure);
    handle_interruptions(SIG_DFL);
    close(wake_fd);
    progress_clear(&waiter.progress);

    if (*lease && still_wanted(&waiter, *lease)) {
        announce(*lease);
        return EX_OK;
    }
    if (*lease)
        abandon_lease(channel, *lease);
    pb_free(*lease);
    *lease = NULL;
    if (interruption)
        die_of(interruption);
    return waiter.unwanted ? EX_USAGE : fail(&failure);
}
