#include "job_lease.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <slurm/slurm.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocation.h"
#include "client/job/calls.h"
#include "client/job/process.h"
#include "gres_conf.h"
#include "proto/numbering.h"
#include "proto/values/units.h"

enum {
    /* Slurm cannot cancel a step while these calls last, and drains a node where that drags on. */
    BRIEF_CALL_MS = 2000,
    RECONNECT_MS = 200,
    WATCH_DEADLINE_MS = 5 * 60 * 1000,
};

struct wish {
    PB(AcquireRequest) request;
    uint64_t bytes[MAX_LEASE_GPUS];
    struct uuid_text uuids[MAX_LEASE_GPUS];
    char *devices[MAX_LEASE_GPUS];
};

/* `bytes` is 0 for the whole card. */
static void add_card(struct wish *wish, const char *uuid, uint64_t bytes)
{
    size_t slot = wish->request.n_devices++;
    snprintf(wish->uuids[slot].text, UUID_TEXT_SIZE, "%s", uuid);
    wish->devices[slot] = wish->uuids[slot].text;
    if (bytes)
        wish->bytes[wish->request.n_bytes++] = bytes;
    else
        wish->request.whole_gpus++;
}

/* So that a job of thousands of steps troubles the controller only for its first. */
static bool copy_from_earlier_step(struct step *step, struct wish *wish)
{
    PB(GetStatusReply) *status = get_status(&step->channel, BRIEF_CALL_MS, &(struct failure){0});
    for (size_t i = 0; status && i < status->n_leases && !wish->request.n_devices; i++) {
        const PB(Lease) *lease = status->leases[i];
        if (lease->slurm_job_id != step->job_id || lease->uid != step->uid || !lease->supervised)
            continue;
        wish->request.unheld = lease->unheld;
        for (size_t slot = 0; slot < lease->n_gpus && slot < MAX_LEASE_GPUS; slot++)
            add_card(wish, lease->gpus[slot]->uuid,
                     lease->whole_gpus ? 0 : lease->gpus[slot]->bytes);
        step->sharded = !lease->whole_gpus;
    }
    pb_free(status);
    return wish->request.n_devices;
}

static bool ask_slurm(struct step *step, struct wish *wish, struct problem *problem)
{
    /* slurmd sets both, in slurmstepd's own environment and not in the job's. */
    const char *node = getenv("SLURMD_NODENAME"), *slurm_conf = getenv("SLURM_CONF");
    if (!node || !slurm_conf)
        return problem_set(problem, "slurmstepd has no SLURMD_NODENAME or no SLURM_CONF");

    struct allocation allocation;
    if (!find_allocation(step->job_id, node, &allocation, problem))
        return false;
    if (!allocation.count)
        return true;
    step->sharded = allocation.cards[0].shards;
    wish->request.unheld = allocation.no_preload;

    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%.*sgres.conf", (int)(basename(slurm_conf) - slurm_conf),
             slurm_conf);
    struct cards cards = list_cards();
    struct numbering numbering;
    if (!read_numbering(path, node, &cards, &numbering, problem))
        return false;

    int indices[MAX_LEASE_GPUS], order[MAX_LEASE_GPUS];
    for (size_t i = 0; i < allocation.count; i++) {
        unsigned number = allocation.cards[i].number;
        indices[i] = number < MAX_GPUS && *numbering.cards[number].text
                         ? index_here(&cards, numbering.cards[number].text)
                         : -1;
        if (indices[i] < 0)
            return problem_set(problem,
                               "Slurm's GPU %u on %s is no card that NVML lists: an admin should "
                               "compare %s with `gpubroker gres`",
                               number, node, path);
    }
    find_unambiguous_order(indices, (int)allocation.count, order);
    for (size_t i = 0; i < allocation.count; i++)
        add_card(wish, cards.by_index[indices[order[i]]].text,
                 allocation.cards[order[i]].shards * MIB);
    return true;
}

static bool submit(struct step *step, const struct wish *wish)
{
    char name[32];
    snprintf(name, sizeof(name), "Slurm job %" PRIu32, step->job_id);
    PB(SlurmJob) job = PB_INIT(SLURM_JOB);
    job.id = step->job_id;
    job.uid = step->uid;

    PB(AcquireRequest) request = wish->request;
    request.kind = PB_ENUM(KIND, JOB);
    request.name = name;
    request.slurm_job = &job;
    request.bytes = (uint64_t *)wish->bytes;
    request.devices = (char **)wish->devices;
    request.wait_case = GPUBROKER__V1__ACQUIRE_REQUEST__WAIT_WAIT_MS;
    request.wait_ms = (uint64_t)step->wait_ms;

    int64_t give_up_ms = monotonic_ms() + step->restart_ms;
    while (!(step->lease =
                 call_within(&step->channel, "Acquire", &request, BRIEF_CALL_MS, &step->failure))) {
        if (step->failure.code != PB_ENUM(CODE, UNAVAILABLE) || monotonic_ms() >= give_up_ms)
            return false;
        poll(NULL, 0, RECONNECT_MS);
    }
    return true;
}

bool take_lease(struct step *step)
{
    struct wish wish = {.request = PB_INIT(ACQUIRE_REQUEST)};
    struct problem problem;
    bool ok = copy_from_earlier_step(step, &wish) || ask_slurm(step, &wish, &problem) ||
              failure_set(&step->failure, PB_ENUM(CODE, FAILED_PRECONDITION), "%s", problem.text);
    ok = ok && (!wish.request.n_devices || submit(step, &wish));
    /* The tasks are forked next, and must not inherit a connection that speaks for root. */
    channel_close(&step->channel);
    return ok;
}

/* The lease once it must stop, or NULL if it is over without that. */
static PB(Lease) *await_stop(struct channel *channel, uint64_t lease_id, uint32_t job_id)
{
    for (uint64_t cursor = 0;;) {
        struct failure failure;
        PB(Lease) *lease = watch_lease(channel, lease_id, cursor, WATCH_DEADLINE_MS, &failure);
        if (!lease) {
            if (failure.code != PB_ENUM(CODE, UNAVAILABLE))
                return NULL;
            cursor = 0;
            poll(NULL, 0, SECOND_MS);
            continue;
        }
        /* A broker that has lost its database gives the id to another. */
        bool lasts = lease->slurm_job_id == job_id && lease->state <= PB_ENUM(STATE, GRANTED);
        if (lasts && lease->must_stop)
            return lease;
        cursor = lease->cursor;
        pb_free(lease);
        if (!lasts)
            return NULL;
    }
}

static void *cancel_when_told(void *context)
{
    struct step *step = context;
    PB(Lease) *lease = await_stop(&step->channel, step->lease->id, step->job_id);
    channel_close(&step->channel);
    if (!lease)
        return NULL;

    slurm_spank_log("gpubroker: lease %" PRIu64 ": %s: cancelling job %" PRIu32, lease->id,
                    lease->reason ? lease->reason->message : "it must stop", step->job_id);
    pb_free(lease);
    if (slurm_kill_job(step->job_id, SIGKILL, 0) != SLURM_SUCCESS && errno != ESLURM_ALREADY_DONE)
        slurm_error("gpubroker: cannot cancel job %" PRIu32 ": %s", step->job_id,
                    slurm_strerror(errno));
    return NULL;
}

void watch_over(const struct step *step)
{
    static struct step watched;
    if (watched.lease)
        return;
    watched = *step;

    /* Signals are for slurmstepd's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, cancel_when_told, &watched);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        slurm_error("gpubroker: cannot watch lease %" PRIu64 ": %s", step->lease->id,
                    strerror(error));
    else
        pthread_detach(thread);
}

/* If this fails, the broker finds slurmstepd gone a moment later. */
void leave_lease(struct step *step)
{
    PB(ReleaseRequest) request = PB_INIT(RELEASE_REQUEST);
    request.lease_id = step->lease->id;
    pb_free(call_within(&step->channel, "Release", &request, BRIEF_CALL_MS, &step->failure));
    channel_close(&step->channel);
}

void end_stragglers(struct channel *channel, uint32_t job_id)
{
    PB(GetStatusReply) *status = get_status(channel, BRIEF_CALL_MS, &(struct failure){0});
    for (size_t i = 0; status && i < status->n_leases; i++) {
        const PB(Lease) *lease = status->leases[i];
        for (size_t j = 0; lease->slurm_job_id == job_id && j < lease->n_processes; j++) {
            /* A slurmstepd that is on its way out needs no help. */
            struct process_stat seen;
            if (read_holder(lease->processes[j], &seen) && seen.uid == lease->uid &&
                kill(seen.pid, SIGKILL) == 0)
                slurm_info("gpubroker: killed process %d, which outlived job %" PRIu32
                           " in lease %" PRIu64,
                           seen.pid, job_id, lease->id);
        }
    }
    pb_free(status);
    channel_close(channel);
}
