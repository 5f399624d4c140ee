/* What this process has on each of the job's cards, and what the broker last said of it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "client/preload/base/job.h"
#include "client/preload/base/sizes.h"
#include "proto/wire.h"
#include "refusal.h"

enum use {
    USE_DEVICE,
    USE_MANAGED,
    USE_SHARED, /* another process's memory, which is not charged */
};

struct account {
    const struct job_gpu *gpu;
    int position; /* in the job */

    atomic_int contexts;
    int64_t used_bytes, managed_bytes, shared_bytes;
    int64_t peak_bytes; /* since the broker last heard */

    /* Claims that the driver has not answered yet. */
    int64_t claimed_bytes;
    atomic_int open_claims;
    int claimed_contexts;
    int starved_claims;
    int64_t
        paused_bytes; /* that threads wait for, to grow; not part of `claimed_bytes` meanwhile */

    bool answered;    /* by a broker, ever */
    bool lease_ended; /* before this process could join it */
    bool news;        /* something has changed that the range from low to high does not cover */
    bool measure_next;

    /* The broker's last reply, or guesses until there is one. */
    int64_t low_bytes, high_bytes, lease_bytes, others_bytes, unseen_bytes, context_bytes;
    int64_t ceiling_bytes, attainable_bytes, others_at_ceiling_bytes;
    int64_t told_bytes;  /* used and claimed, in the request that it answered */
    struct problem note; /* who starves it, or why the broker did not answer; or empty */

    /* When the last draw was refused. */
    bool may_pause; /* the job may grow that far, once there is room */
    PB(Cause) cause;
    struct problem reason; /* in the broker's words, or empty */

    struct refusal refusal;

    int64_t first_context_bytes;
    int64_t most_unseen_bytes; /* that the program has been shown, with its contexts as they are */
};

/* The first call reads the environment. Outside a job there are no cards. */
const struct job *this_job(void);

/* False outside a job, and in a forked child whose parent had started CUDA: hooks pass through. */
bool counting(void);

/* In a job, once the driver has started and has read CUDA_VISIBLE_DEVICES. */
void note_cuda_started(void);
bool cuda_has_started(void);

/* The job's `gpu_count`, or 0 if nothing has asked for this_job() yet. */
int count_open_accounts(void);

struct account *account_at(int position);

/* NULL for a card that is not the job's. */
struct account *account_of_uuid(const char *uuid);

/* Take it through lock.h. It is kept here so that a forked child can reset it with the accounts. */
extern pthread_mutex_t accounts_mutex;

/* The rest need the lock. */

/* Reads the environment again, now that it has a lazy job's lease. */
void read_job(void);

void account_add(struct account *account, enum use use, int64_t bytes);

/* By the last reply, and with no claim counted. It is negative when the job is over its lease. */
int64_t account_left_bytes(const struct account *account);
