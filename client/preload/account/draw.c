#include "draw.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "client/preload/base/notice.h"

enum {
    BACKOFF_FACTOR = 10, /* so a hung broker costs a job about a tenth of its time */
};

static int64_t next_call_ms;
static uint32_t deadline_ms = CALL_DEADLINE_MS;

void set_call_deadline(uint32_t ms)
{
    deadline_ms = ms;
}

/* Returns the reply, to be freed with pb_free(), or NULL. */
static void *call_broker(const char *method, const void *request, struct failure *failure)
{
    /* A thread cancelled while it waits for the answer would take the lock with it. */
    int cancel_state = defer_thread_cancellation();
    int64_t start_ms = monotonic_ms();
    void *reply = channel_call_within(&broker_channel, method, request, deadline_ms, failure);
    pthread_setcancelstate(cancel_state, NULL);

    int64_t lost_ms = reply ? 0 : monotonic_ms() - start_ms;
    next_call_ms = lost_ms < SECOND_MS ? 0 : start_ms + BACKOFF_FACTOR * lost_ms;
    return reply;
}

static bool broker_is_in_backoff(void)
{
    return monotonic_ms() < next_call_ms;
}

void end_broker_backoff(void)
{
    next_call_ms = 0;
}

static PB(DrawReply) *send_draw(const struct account *account, struct failure *failure)
{
    PB(DrawRequest) request = PB_INIT(DRAW_REQUEST);
    request.lease_id = this_job()->lease_id;
    request.uuid = (char *)account->gpu->uuid;
    request.used_bytes = account->used_bytes;
    request.managed_bytes = account->managed_bytes;
    request.shared_bytes = account->shared_bytes;
    request.peak_bytes = account->peak_bytes;
    request.contexts = account->contexts;
    request.more_bytes = MIN(account->pending_bytes, MAX_BYTES);
    request.more_context = account->pending_contexts > 0;
    request.measure = account->measure_next;
    request.starved = account->starved_allocations > 0;
    request.paused_bytes = MIN(account->paused_bytes, MAX_BYTES);
    request.refusal_state = account->refusal.state;
    request.refusal_reported = account->refusal.reported;
    return call_broker("Draw", &request, failure);
}

static struct text describe_largest_outsider(const PB(DrawReply) *reply)
{
    const PB(Outsider) *largest = NULL;
    for (size_t i = 0; i < reply->n_outsiders; i++)
        if (!largest || reply->outsiders[i]->bytes > largest->bytes)
            largest = reply->outsiders[i];
    if (!largest)
        return (struct text){""};
    return format_text("process %" PRIu32 "%s%s holds %s outside the broker", largest->pid,
                       *largest->user ? " of " : "", escaped(largest->user).text,
                       largest->bytes ? format_size(clamp_bytes(largest->bytes)).text : "memory");
}

static void apply_reply(struct account *account, const PB(DrawReply) *reply)
{
    account->low_bytes = clamp_bytes(reply->low_bytes);
    account->high_bytes = clamp_bytes(reply->high_bytes);
    account->lease_bytes = clamp_bytes(reply->lease_bytes);
    account->others_bytes = clamp_bytes(reply->others_bytes);
    account->unseen_bytes = clamp_bytes(reply->unseen_bytes);
    account->context_bytes = clamp_bytes(reply->context_bytes);
    account->ceiling_bytes = clamp_bytes(reply->ceiling_bytes);
    account->attainable_bytes = clamp_bytes(reply->attainable_bytes);
    account->others_at_ceiling_bytes = clamp_bytes(reply->others_at_ceiling_bytes);
    account->remark = describe_largest_outsider(reply);
    account->may_pause = reply->may_pause;
    account->cause = reply->reason ? reply->reason->cause : PB_ENUM(CAUSE, UNSPECIFIED);
    account->reason = format_text("%s", reply->reason ? reply->reason->message : "");

    account->reported_bytes = account->used_bytes + (reply->granted ? account->pending_bytes : 0);
    account->peak_bytes = account->used_bytes;
    account->has_joined = true;
    if (!account->refusal.open)
        account->refusal.state = PB_ENUM(REFUSAL_STATE, UNSPECIFIED);
    account->must_report = account->measure_next = account->lease_ended = false;
}

/* A lease outlasts the processes that have joined it, so only a new process can find it ended. */
static void apply_failure(struct account *account, const struct failure *failure)
{
    account->remark = format_text("%s", failure->problem.text);
    account->lease_ended =
        !account->has_joined && (failure->code == PB_ENUM(CODE, NOT_FOUND) ||
                                 failure->code == PB_ENUM(CODE, PERMISSION_DENIED) ||
                                 failure->code == PB_ENUM(CODE, FAILED_PRECONDITION));
    if (!account->lease_ended)
        print_notice_limited(TOPIC_BROKER, "%s. The job goes on within lease %" PRIu64,
                             failure->problem.text, this_job()->lease_id);
}

/* Only a broker can let a job grow, so a job that may grow pauses until the broker is back. */
static bool decide_without_broker(struct account *account)
{
    int64_t missing_bytes = account->pending_bytes +
                            account->pending_contexts * account->context_bytes -
                            account_remaining_bytes(account);
    account->may_pause =
        !account->lease_ended && account->lease_bytes + missing_bytes <= account->gpu->max_bytes;
    account->cause = PB_ENUM(CAUSE, UNSPECIFIED);
    account->reason = format_text("%s", account->may_pause ? "the broker is away" : "");
    return missing_bytes <= 0;
}

bool account_draw(struct account *account, bool measure)
{
    account->measure_next |= measure;
    if (!broker_is_in_backoff()) {
        struct failure failure;
        PB(DrawReply) *reply = send_draw(account, &failure);
        if (reply) {
            bool granted = reply->granted;
            apply_reply(account, reply);
            pb_free(reply);
            return granted;
        }
        apply_failure(account, &failure);
    }
    return decide_without_broker(account);
}

/* A draw would make this process a holder, so a monitor left running would keep the lease. */
static void refresh_without_joining(struct account *account)
{
    PB(WatchRequest) request = PB_INIT(WATCH_REQUEST);
    request.lease_id = this_job()->lease_id;
    struct failure failure;
    PB(Lease) *lease = broker_is_in_backoff() ? NULL : call_broker("Watch", &request, &failure);
    for (size_t i = 0; lease && i < lease->n_gpus; i++) {
        if (strcmp(lease->gpus[i]->uuid, account->gpu->uuid) == 0) {
            account->lease_bytes = clamp_bytes(lease->gpus[i]->bytes);
            account->ceiling_bytes = clamp_bytes(lease->gpus[i]->max_bytes);
            account->attainable_bytes = clamp_bytes(lease->gpus[i]->attainable_bytes);
            account->others_bytes = account->others_at_ceiling_bytes =
                clamp_bytes(lease->gpus[i]->used_bytes);
        }
    }
    pb_free(lease);
}

void account_refresh(struct account *account)
{
    if (account->has_joined || account->contexts || account->used_bytes)
        account_draw(account, account->contexts > 0);
    else
        refresh_without_joining(account);
}

bool account_draw_if_needed(struct account *account)
{
    return (!account->pending_contexts &&
            account->used_bytes + account->pending_bytes <= account->high_bytes) ||
           account_draw(account, false);
}

void account_report_if_needed(struct account *account)
{
    /* A process that is over its lease stays above `high_bytes`, and need report that only once. */
    int64_t bytes = account->used_bytes + account->pending_bytes;
    bool in_range = bytes >= account->low_bytes && bytes <= account->high_bytes;
    if (account->must_report || (!in_range && bytes != account->reported_bytes))
        account_draw(account, false);
}

void account_report_peak(struct account *account)
{
    if (account->peak_bytes > account->reported_bytes)
        account_draw(account, true);
}

void account_add_context(struct account *account, int change)
{
    account->contexts += change;
    account->unseen_bytes =
        account->contexts ? MAX(account->unseen_bytes + change * account->context_bytes, 0) : 0;
    account->must_report = account->measure_next = true;
    account->shown_unseen_bytes = 0;
    account_draw(account, true);
    if (change > 0 && account->contexts == 1)
        account->first_context_bytes = account->unseen_bytes;
}
