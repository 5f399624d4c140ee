/*
 * What this process has on each of the job's cards, and keeping the broker told of it.
 *
 * One lock guards the accounts and every table in the library. It is held across a call to the
 * broker, so that positions arrive in order. It is never held across a pause, or across a driver
 * call that allocates, frees or waits for the device.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "job.h"
#include "proto/values/units.h"
#include "proto/wire.h"
#include "refusal.h"

/* What the driver hands out and takes back at a time. */
#define PAGE_BYTES (2 * MIB)

/* What a pool, or the graphs' memory, grows by at a time. */
#define GROWTH_BYTES (32 * MIB)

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

struct account *account_at(int position);

/* NULL for a card that is not the job's. */
struct account *account_of_uuid(const char *uuid);

void books_lock(void);
void books_unlock(void);

/* The rest need the lock. */

/* Reads the environment again, now that it has a lazy job's lease. */
void join_lazy_job(void);

void account_add(struct account *account, enum use use, int64_t bytes);
void account_add_context(struct account *account, int change);

/* By the last reply, and with no claim counted. It is negative when the job is over its lease. */
int64_t account_left_bytes(const struct account *account);

/* Whether the claims fit the lease. It asks the broker only when the last reply does not tell. */
bool account_covers_claims(struct account *account);

/* The same, and it always asks. With no broker, it goes by the last reply. */
bool account_draw(struct account *account, bool measure);

/* A broker that hung is left alone for a while. This has the next draw try it all the same. */
void account_insist(void);

/* Brings the last reply up to date, for the program to look at. */
void account_refresh(struct account *account);

/* Tells the broker, if it needs to know. */
void account_settle(struct account *account);

/* Tells the broker of a peak that it has not heard of. */
void account_report_peak(struct account *account);

/* A line that keeps the daemon from being taken for a neighbour. */
struct problem account_describe_broker(void);

/* Sizes come from the program, so these stop at MAX_BYTES, which no lease reaches. */
static inline int64_t bounded(uint64_t bytes)
{
    return bytes > MAX_BYTES ? MAX_BYTES : (int64_t)bytes;
}

static inline int64_t product(uint64_t a, uint64_t b)
{
    uint64_t bytes;
    return __builtin_mul_overflow(a, b, &bytes) ? MAX_BYTES : bounded(bytes);
}

static inline int64_t round_up(uint64_t bytes, int64_t unit)
{
    return (bounded(bytes) + unit - 1) / unit * unit;
}
