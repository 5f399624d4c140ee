#include "account.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "client/channel/broker_process.h"
#include "client/channel/channel.h"
#include "client/channel/job_env.h"
#include "notice.h"
#include "proto/values/text.h"
#include "slabs.h"

/* Until a broker has said. */
#define GUESSED_CONTEXT_BYTES (512 * MIB)

enum {
    EXIT_DEADLINE_MS = 1000,
    SILENCE_FACTOR = 10, /* a broker that hangs may cost a job about one part in this of its time */
};

static struct job job;
static struct account accounts[MAX_LEASE_GPUS];
static struct channel channel = {.fd = -1};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t next_call_ms;
static uint32_t deadline_ms = CALL_DEADLINE_MS;

static void open_accounts(int count)
{
    for (int i = 0; i < count; i++)
        accounts[i] = (struct account){.gpu = &job.gpus[i],
                                       .position = i,
                                       .lease_bytes = job.gpus[i].bytes,
                                       .ceiling_bytes = job.gpus[i].max_bytes,
                                       .attainable_bytes = job.gpus[i].max_bytes,
                                       .context_bytes = GUESSED_CONTEXT_BYTES};
}

/* A child has none of its parent's memory. Starting afresh spares fork from waiting for the lock.
 */
static void start_afresh(void)
{
    pthread_mutex_init(&lock, NULL);
    channel_close(&channel);
    open_accounts(job.gpu_count);
}

static void read_job(void)
{
    struct failure failure;
    struct job found;
    if (!job_from_environment(&found, &failure.problem) ||
        (found.gpu_count && !channel_init(&channel, NULL, &failure))) {
        notice("%s. This process runs outside its lease: leave the variables that "
               "`gpubroker run` sets as they are",
               failure.problem.text);
        return;
    }
    job.lease_id = found.lease_id;
    job.max_pause_ms = found.max_pause_ms;
    memcpy(job.gpus, found.gpus, sizeof(job.gpus));
    open_accounts(found.gpu_count);
    /* Last: in a lazy job other threads are running, and they read it without the lock. */
    job.gpu_count = found.gpu_count;
}

static void start(void)
{
    read_job();
    if (job.gpu_count || getenv(JOB_LAZY_VARIABLE))
        pthread_atfork(NULL, NULL, start_afresh);
}

const struct job *this_job(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return &job;
}

struct account *account_at(int position)
{
    return &accounts[position];
}

struct account *account_of_uuid(const char *uuid)
{
    for (int i = 0; i < this_job()->gpu_count; i++)
        if (strcmp(job.gpus[i].uuid, uuid) == 0)
            return &accounts[i];
    return NULL;
}

void books_lock(void)
{
    pthread_mutex_lock(&lock);
    slabs_drop_empty();
}

void books_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void join_lazy_job(void)
{
    read_job();
    if (!job.gpu_count)
        return;
    setenv(VISIBLE_VARIABLE, job_devices_by_position(&job, getenv(VISIBLE_VARIABLE)).text, true);
    /* So that the lease lasts while this process does, whatever becomes of `run`. */
    account_draw(&accounts[0], false);
}

void account_add(struct account *account, enum use use, int64_t bytes)
{
    /* Told at once, or the broker would find it in NVML and charge it. */
    if (use == USE_SHARED) {
        account->shared_bytes += bytes;
        account->news |= bytes != 0;
        return;
    }
    if (use == USE_MANAGED)
        account->managed_bytes += bytes;
    account->used_bytes += bytes;
    account->peak_bytes = MAX(account->peak_bytes, account->used_bytes);
}

void account_add_context(struct account *account, int change)
{
    account->contexts += change;
    account->unseen_bytes =
        account->contexts ? MAX(account->unseen_bytes + change * account->context_bytes, 0) : 0;
    account->news = account->measure_next = true;
    account->most_unseen_bytes = 0;
    account_draw(account, true);
    if (change > 0 && account->contexts == 1)
        account->first_context_bytes = account->unseen_bytes;
}

int64_t account_left_bytes(const struct account *account)
{
    if (account->lease_ended)
        return 0;
    return account->lease_bytes - account->others_bytes - account->unseen_bytes -
           account->used_bytes;
}

static bool broker_is_left_alone(void)
{
    return monotonic_ms() < next_call_ms;
}

void account_insist(void)
{
    next_call_ms = 0;
}

/* Returns the reply, or NULL. */
static void *call_broker(const char *method, const void *request, struct failure *failure)
{
    /* A thread cancelled while it waits for the answer would take the lock with it. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int64_t start_ms = monotonic_ms();
    void *reply = NULL;
    if (channel_send(&channel, method, request, deadline_ms, failure))
        channel_receive(&channel, &reply, failure);
    pthread_setcancelstate(cancel_state, NULL);

    int64_t lost_ms = reply ? 0 : monotonic_ms() - start_ms;
    next_call_ms = lost_ms < SECOND_MS ? 0 : start_ms + SILENCE_FACTOR * lost_ms;
    return reply;
}

static PB(DrawReply) *send_position(const struct account *account, struct failure *failure)
{
    PB(DrawRequest) request = PB_INIT(DRAW_REQUEST);
    request.lease_id = job.lease_id;
    request.uuid = (char *)account->gpu->uuid;
    request.used_bytes = account->used_bytes;
    request.managed_bytes = account->managed_bytes;
    request.shared_bytes = account->shared_bytes;
    request.peak_bytes = account->peak_bytes;
    request.contexts = account->contexts;
    request.more_bytes = MIN(account->claimed_bytes, MAX_BYTES);
    request.more_context = account->claimed_contexts > 0;
    request.measure = account->measure_next;
    request.starved = account->starved_claims > 0;
    request.paused_bytes = MIN(account->paused_bytes, MAX_BYTES);
    request.refusal_state = account->refusal.state;
    request.refusal_reported = account->refusal.reported;
    return call_broker("Draw", &request, failure);
}

static void note_largest_outsider(struct problem *note, const PB(DrawReply) *reply)
{
    const PB(Outsider) *largest = NULL;
    for (size_t i = 0; i < reply->n_outsiders; i++)
        if (!largest || reply->outsiders[i]->bytes > largest->bytes)
            largest = reply->outsiders[i];

    note->text[0] = '\0';
    if (largest)
        problem_set(note, "process %" PRIu32 "%s%s holds %s outside the broker", largest->pid,
                    *largest->user ? " of " : "", escaped(largest->user).text,
                    largest->bytes ? format_size(bounded(largest->bytes)).text : "memory");
}

static void take_reply(struct account *account, const PB(DrawReply) *reply)
{
    account->low_bytes = bounded(reply->low_bytes);
    account->high_bytes = bounded(reply->high_bytes);
    account->lease_bytes = bounded(reply->lease_bytes);
    account->others_bytes = bounded(reply->others_bytes);
    account->unseen_bytes = bounded(reply->unseen_bytes);
    account->context_bytes = bounded(reply->context_bytes);
    account->ceiling_bytes = bounded(reply->ceiling_bytes);
    account->attainable_bytes = bounded(reply->attainable_bytes);
    account->others_at_ceiling_bytes = bounded(reply->others_at_ceiling_bytes);
    note_largest_outsider(&account->note, reply);
    account->may_pause = reply->may_pause;
    account->cause = reply->reason ? reply->reason->cause : PB_ENUM(CAUSE, UNSPECIFIED);
    problem_set(&account->reason, "%s", reply->reason ? reply->reason->message : "");

    account->told_bytes = account->used_bytes + (reply->granted ? account->claimed_bytes : 0);
    account->peak_bytes = account->used_bytes;
    account->answered = true;
    if (!account->refusal.open)
        account->refusal.state = PB_ENUM(REFUSAL_STATE, UNSPECIFIED);
    account->news = account->measure_next = account->lease_ended = false;
}

/* A lease lasts while a process that has joined it does, so only a newcomer can find it ended. */
static void take_failure(struct account *account, const struct failure *failure)
{
    account->note = failure->problem;
    account->lease_ended =
        !account->answered && (failure->code == PB_ENUM(CODE, NOT_FOUND) ||
                               failure->code == PB_ENUM(CODE, PERMISSION_DENIED) ||
                               failure->code == PB_ENUM(CODE, FAILED_PRECONDITION));
    if (!account->lease_ended)
        notice_rarely(TOPIC_BROKER, "%s. The job goes on within lease %" PRIu64,
                      failure->problem.text, job.lease_id);
}

/* Only a broker can let a job grow, so one that may grow waits for the broker to come back. */
static bool decide_alone(struct account *account)
{
    int64_t short_bytes = account->claimed_bytes +
                          account->claimed_contexts * account->context_bytes -
                          account_left_bytes(account);
    account->may_pause =
        !account->lease_ended && account->lease_bytes + short_bytes <= account->gpu->max_bytes;
    account->cause = PB_ENUM(CAUSE, UNSPECIFIED);
    problem_set(&account->reason, "%s", account->may_pause ? "the broker is away" : "");
    return short_bytes <= 0;
}

bool account_draw(struct account *account, bool measure)
{
    account->measure_next |= measure;
    if (!broker_is_left_alone()) {
        struct failure failure;
        PB(DrawReply) *reply = send_position(account, &failure);
        if (reply) {
            bool granted = reply->granted;
            take_reply(account, reply);
            pb_free(reply);
            return granted;
        }
        take_failure(account, &failure);
    }
    return decide_alone(account);
}

/* A draw would join, and a monitor that the job left behind would then keep the whole lease. */
static void watch_from_outside(struct account *account)
{
    PB(WatchRequest) request = PB_INIT(WATCH_REQUEST);
    request.lease_id = job.lease_id;
    struct failure failure;
    PB(Lease) *lease = broker_is_left_alone() ? NULL : call_broker("Watch", &request, &failure);
    for (size_t i = 0; lease && i < lease->n_gpus; i++) {
        if (strcmp(lease->gpus[i]->uuid, account->gpu->uuid) == 0) {
            account->lease_bytes = bounded(lease->gpus[i]->bytes);
            account->ceiling_bytes = bounded(lease->gpus[i]->max_bytes);
            account->attainable_bytes = bounded(lease->gpus[i]->attainable_bytes);
            account->others_bytes = account->others_at_ceiling_bytes =
                bounded(lease->gpus[i]->used_bytes);
        }
    }
    pb_free(lease);
}

void account_refresh(struct account *account)
{
    if (account->answered || account->contexts || account->used_bytes)
        account_draw(account, account->contexts > 0);
    else
        watch_from_outside(account);
}

bool account_covers_claims(struct account *account)
{
    return (!account->claimed_contexts &&
            account->used_bytes + account->claimed_bytes <= account->high_bytes) ||
           account_draw(account, false);
}

void account_settle(struct account *account)
{
    /* Over its lease a process is above `high` for good, and need say so only once. */
    int64_t bytes = account->used_bytes + account->claimed_bytes;
    bool in_range = bytes >= account->low_bytes && bytes <= account->high_bytes;
    if (account->news || (!in_range && bytes != account->told_bytes))
        account_draw(account, false);
}

void account_report_peak(struct account *account)
{
    if (account->peak_bytes > account->told_bytes)
        account_draw(account, true);
}

struct problem account_describe_broker(void)
{
    return describe_broker_process(&channel);
}

/* The lock may never come, if a signal handler calls exit in the thread that holds it. */
__attribute__((destructor)) static void report_at_exit(void)
{
    if (!job.gpu_count)
        return;
    struct timespec give_up;
    clock_gettime(CLOCK_REALTIME, &give_up);
    give_up.tv_sec += EXIT_DEADLINE_MS / SECOND_MS;
    if (pthread_mutex_timedlock(&lock, &give_up) != 0)
        return;

    slabs_drop_empty();
    deadline_ms = EXIT_DEADLINE_MS;
    for (struct account *account = accounts; account < accounts + job.gpu_count; account++) {
        refusal_report_at_exit(account);
        if (account->contexts || account->news)
            account_draw(account, true);
        else
            account_report_peak(account);
    }
    books_unlock();
}
