#include "evict.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/base/errors.h"
#include "client/cli/views/lease.h"
#include "client/job/calls.h"
#include "client/job/process.h"

enum {
    FIRST_PAUSE_MS = 5,
    LONGEST_PAUSE_MS = 250,
    BROKER_PATIENCE_MS = 10000,
    UNSEEN_PATIENCE_MS = 3000, /* for the broker to notice that a process has gone */
    QUIET_MS = 2000,
};

/* A process that has been dealt with. */
struct tenant {
    uint32_t pid;
    uint64_t start_ticks;
    int64_t first_met_ms;
    int last_signal;
};

struct eviction {
    int64_t grace_ms;
    struct tenant *tenants;
    size_t tenant_count;
};

static struct tenant *meet(struct eviction *eviction, const PB(Process) *process)
{
    for (size_t i = 0; i < eviction->tenant_count; i++) {
        struct tenant *tenant = &eviction->tenants[i];
        if (tenant->pid == process->pid && tenant->start_ticks == process->start_ticks)
            return tenant;
    }
    eviction->tenants = or_exit(
        reallocarray(eviction->tenants, eviction->tenant_count + 1, sizeof(*eviction->tenants)));
    struct tenant *tenant = &eviction->tenants[eviction->tenant_count++];
    *tenant = (struct tenant){process->pid, process->start_ticks, monotonic_ms(), 0};
    return tenant;
}

size_t count_living(const PB(Lease) *lease)
{
    size_t count = 0;
    struct process_stat seen;
    for (size_t i = 0; i < lease->n_processes; i++)
        count += read_holder(lease->processes[i], &seen);
    return count;
}

static bool cannot_end(const PB(Lease) *lease, const PB(Process) *process, const char *why)
{
    complain("lease %" PRIu64 " is marked to stop, but its process %" PRIu32 " %s", lease->id,
             process->pid, why);
    return false;
}

static bool send_signal(const PB(Lease) *lease, const PB(Process) *process, int number)
{
    return kill((pid_t)process->pid, number) == 0 || errno != EPERM ||
           cannot_end(lease, process, "is not yours to signal: ask its owner, or use sudo");
}

static bool evict(struct eviction *eviction, const PB(Lease) *lease, const PB(Process) *process)
{
    struct tenant *tenant = meet(eviction, process);
    int64_t known_for_ms = monotonic_ms() - tenant->first_met_ms;
    struct process_stat seen;
    if (!read_holder(process, &seen))
        return tenant->last_signal || known_for_ms < UNSEEN_PATIENCE_MS ||
               cannot_end(lease, process, "cannot be seen from here: end it from the host");

    int number = tenant->last_signal && known_for_ms >= eviction->grace_ms ? SIGKILL : SIGTERM;
    if (number == tenant->last_signal)
        return true;
    if (!send_signal(lease, process, number))
        return false;
    complain("lease %" PRIu64 ": sent %s to process %" PRIu32, lease->id,
             number == SIGKILL ? "SIGKILL" : "SIGTERM", process->pid);
    tenant->last_signal = number;
    return !seen.stopped || send_signal(lease, process, SIGCONT);
}

/* A `run` that was suspended with its job cannot hear that the job must stop. */
static bool wake(const PB(Lease) *lease, const PB(Process) *process)
{
    struct process_stat seen;
    return !read_holder(process, &seen) || !seen.stopped || send_signal(lease, process, SIGCONT);
}

static bool press(struct eviction *eviction, const PB(Lease) *lease)
{
    bool possible = true;
    for (size_t i = 0; lease->must_stop && i < lease->n_processes; i++)
        possible &= lease->supervised ? wake(lease, lease->processes[i])
                                      : evict(eviction, lease, lease->processes[i]);
    return possible;
}

/* A reservation ends with the jobs in it. A job's buffers end with its processes. */
static bool press_with_jobs(struct eviction *eviction, const PB(GetStatusReply) *status,
                            const PB(Lease) *lease)
{
    bool possible = press(eviction, lease);
    for (size_t i = 0; lease->kind == PB_ENUM(KIND, RESERVATION) && i < status->n_leases; i++)
        if (status->leases[i]->parent_id == lease->id)
            possible &= press(eviction, status->leases[i]);
    return possible;
}

/* One look at each lease in `pending`. Those that are settled leave it. */
static void take_turn(struct eviction *eviction, const PB(GetStatusReply) *status,
                      uint64_t *pending, size_t *count, int *code)
{
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        const PB(Lease) *lease = find_lease(status->leases, status->n_leases, pending[i]);
        if (!lease)
            complain("lease %" PRIu64 " released", pending[i]);
        else if (press_with_jobs(eviction, status, lease))
            pending[kept++] = pending[i];
        else
            *code = EX_NOPERM;
    }
    *count = kept;
}

int await_ends(struct channel *channel, const uint64_t *ids, size_t count, int64_t grace_ms)
{
    struct eviction eviction = {.grace_ms = grace_ms};
    uint64_t *pending = or_exit(calloc(count + 1, sizeof(*pending)));
    memcpy(pending, ids, count * sizeof(*pending));
    int code = EX_OK;
    int64_t heard_ms = monotonic_ms();
    int64_t mention_ms = heard_ms + QUIET_MS;

    for (int pause_ms = 0; count; pause_ms = MIN(2 * pause_ms + FIRST_PAUSE_MS, LONGEST_PAUSE_MS)) {
        poll(NULL, 0, pause_ms);
        struct failure failure;
        PB(GetStatusReply) *status = get_status(channel, CALL_DEADLINE_MS, &failure);
        if (status) {
            heard_ms = monotonic_ms();
            take_turn(&eviction, status, pending, &count, &code);
            pb_free(status);
        } else if (monotonic_ms() - heard_ms > BROKER_PATIENCE_MS) {
            code = fail(&failure);
            break;
        }
        if (count && monotonic_ms() >= mention_ms) {
            complain("waiting for lease %" PRIu64 "%s to end", pending[0],
                     count > 1 ? " and others" : "");
            mention_ms = INT64_MAX;
        }
    }
    free(pending);
    free(eviction.tenants);
    return code;
}
