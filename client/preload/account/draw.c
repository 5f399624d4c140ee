#include "draw.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "client/preload/base/notice.h"
#include "connection.h"
#include "proto/values/text.h"

static PB(DrawReply) *send_position(const struct account *account, struct failure *failure)
{
    PB(DrawRequest) request = PB_INIT(DRAW_REQUEST);
    request.lease_id = this_job()->lease_id;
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
                      failure->problem.text, this_job()->lease_id);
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
    request.lease_id = this_job()->lease_id;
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
