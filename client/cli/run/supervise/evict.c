#include "evict.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

#include "client/cli/base/errors.h"
#include "client/cli/views/lease.h"
#include "client/job/calls.h"
#include "client/job/process.h"

enum {
    FIRST_POLL_MS = 5,
    MAX_POLL_MS = 250,
    BROKER_TIMEOUT_MS = 10000,
    INVISIBLE_TIMEOUT_MS = 3000, /* for the broker to notice that a process has gone */
    NOTICE_DELAY_MS = 2000,
};

/* A process that must stop, and what has been done about it. */
struct holder {
    uint32_t pid;
    uint64_t start_ticks;
    int64_t first_seen_ms;
    int last_signal;
};

struct eviction {
    int64_t grace_ms;
    struct holder *holders;
    size_t holder_count;
};

static struct holder *track_holder(struct eviction *eviction, const PB(Process) *process)
{
    for (size_t i = 0; i < eviction->holder_count; i++) {
        struct holder *holder = &eviction->holders[i];
        if (holder->pid == process->pid && holder->start_ticks == process->start_ticks)
            return holder;
    }
    eviction->holders = or_exit(
        reallocarray(eviction->holders, eviction->holder_count + 1, sizeof(*eviction->holders)));
    struct holder *holder = &eviction->holders[eviction->holder_count++];
    *holder = (struct holder){process->pid, process->start_ticks, monotonic_ms(), 0};
    return holder;
}

size_t count_visible_holders(const PB(Lease) *lease)
{
    size_t count = 0;
    struct process_stat seen;
    for (size_t i = 0; i < lease->n_processes; i++)
        count += read_holder(lease->processes[i], &seen);
    return count;
}

static bool fail_to_stop(const PB(Lease) *lease, const PB(Process) *process, const char *why)
{
    complain("lease %" PRIu64 " is marked to stop, but its process %" PRIu32 " %s", lease->id,
             process->pid, why);
    return false;
}

static bool send_signal(const PB(Lease) *lease, const PB(Process) *process, int number)
{
    return kill((pid_t)process->pid, number) == 0 || errno != EPERM ||
           fail_to_stop(lease, process, "is not yours to signal: ask its owner, or use sudo");
}

static bool stop_holder(struct eviction *eviction, const PB(Lease) *lease,
                        const PB(Process) *process)
{
    struct holder *holder = track_holder(eviction, process);
    int64_t known_for_ms = monotonic_ms() - holder->first_seen_ms;
    struct process_stat seen;
    if (!read_holder(process, &seen))
        return holder->last_signal || known_for_ms < INVISIBLE_TIMEOUT_MS ||
               fail_to_stop(lease, process, "cannot be seen from here: end it from the host");

    int number = holder->last_signal && known_for_ms >= eviction->grace_ms ? SIGKILL : SIGTERM;
    if (number == holder->last_signal)
        return true;
    if (!send_signal(lease, process, number))
        return false;
    complain("lease %" PRIu64 ": sent %s to process %" PRIu32, lease->id,
             number == SIGKILL ? "SIGKILL" : "SIGTERM", process->pid);
    holder->last_signal = number;
    return !seen.stopped || send_signal(lease, process, SIGCONT);
}

/* A `run` that was suspended with its job must be continued, or it will never stop the job. */
static bool continue_if_stopped(const PB(Lease) *lease, const PB(Process) *process)
{
    struct process_stat seen;
    return !read_holder(process, &seen) || !seen.stopped || send_signal(lease, process, SIGCONT);
}

static bool stop_holders(struct eviction *eviction, const PB(Lease) *lease)
{
    bool ok = true;
    for (size_t i = 0; lease->must_stop && i < lease->n_processes; i++)
        ok &= lease->supervised ? continue_if_stopped(lease, lease->processes[i])
                                : stop_holder(eviction, lease, lease->processes[i]);
    return ok;
}

/* A reservation ends with the jobs in it. A job's buffers end with its processes. */
static bool stop_lease_and_jobs(struct eviction *eviction, const PB(GetStatusReply) *status,
                                const PB(Lease) *lease)
{
    bool ok = stop_holders(eviction, lease);
    for (size_t i = 0; lease->kind == PB_ENUM(KIND, RESERVATION) && i < status->n_leases; i++)
        if (status->leases[i]->parent_id == lease->id)
            ok &= stop_holders(eviction, status->leases[i]);
    return ok;
}

/* Checks each lease in `pending`, and removes those that have ended or cannot be stopped. */
static void check_pending_leases(struct eviction *eviction, const PB(GetStatusReply) *status,
                                 uint64_t *pending, size_t *count, int *code)
{
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        const PB(Lease) *lease = find_lease(status->leases, status->n_leases, pending[i]);
        if (!lease)
            complain("lease %" PRIu64 " released", pending[i]);
        else if (stop_lease_and_jobs(eviction, status, lease))
            pending[kept++] = pending[i];
        else
            *code = EX_NOPERM;
    }
    *count = kept;
}

int wait_for_release(struct channel *channel, uint64_t *pending, size_t count, int64_t grace_ms)
{
    struct eviction eviction = {.grace_ms = grace_ms};
    int code = EX_OK;
    int64_t last_reply_ms = monotonic_ms();
    int64_t notice_ms = last_reply_ms + NOTICE_DELAY_MS;

    for (int poll_ms = 0; count; poll_ms = MIN(2 * poll_ms + FIRST_POLL_MS, MAX_POLL_MS)) {
        poll(NULL, 0, poll_ms);
        struct failure failure;
        PB(GetStatusReply) *status = get_status(channel, CALL_DEADLINE_MS, &failure);
        if (status) {
            last_reply_ms = monotonic_ms();
            check_pending_leases(&eviction, status, pending, &count, &code);
            pb_free(status);
        } else if (monotonic_ms() - last_reply_ms > BROKER_TIMEOUT_MS) {
            code = fail(&failure);
            break;
        }
        if (count && monotonic_ms() >= notice_ms) {
            complain("waiting for lease %" PRIu64 "%s to end", pending[0],
                     count > 1 ? " and others" : "");
            notice_ms = INT64_MAX;
        }
    }
    free(eviction.holders);
    return code;
}
