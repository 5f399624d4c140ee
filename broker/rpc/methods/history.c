/*
 * The methods that read the database: history, usage, and its own check. They run on the loop, so a
 * search looks at a bounded run of ids, and tells the caller where to go on.
 */
#include "broker/rpc/encode/encode.h"
#include "methods.h"
#include "proto/values/text.h"

#define MIB_S_PER_GIB_HOUR (1024.0 * 3600)
#define LEAST_WAIT_MS SECOND_MS /* a shorter wait is only the time that a grant takes */

enum {
    IDS_PER_PAGE = 4000
};

static bool read_search(const struct broker *broker, struct call *call, uint64_t before_id,
                        int64_t since_ms, int64_t until_ms, struct search *search)
{
    int64_t end_id = (int64_t)broker->ledger->last_id + 1;
    if (before_id && before_id < (uint64_t)end_id)
        end_id = (int64_t)before_id;
    *search = (struct search){.first_id = max(end_id - IDS_PER_PAGE, 1),
                              .end_id = end_id,
                              .since_ms = since_ms,
                              .until_ms = until_ms ? until_ms : NEVER};
    return (since_ms >= 0 && since_ms < search->until_ms) ||
           !call_fail(call, PB_ENUM(CODE, INVALID_ARGUMENT),
                      "the period is empty or before 1970: give a since_unix_ms of 0 or more, and "
                      "below until_unix_ms");
}

static uint64_t next_before_id(const struct search *search)
{
    return search->first_id > 1 ? (uint64_t)search->first_id : 0;
}

/* History */

struct history {
    struct broker *broker;
    struct arena *arena;
    PB(GetHistoryReply) *reply;
};

static bool add_to_history(struct lease_record *record, void *context)
{
    const struct history *history = context;
    return APPEND(history->arena, history->reply, leases,
                  encode_record(history->broker, history->arena, record, NULL));
}

bool answer_history(struct broker *broker, struct call *call)
{
    const PB(GetHistoryRequest) *request = call->request;
    struct search search;
    if (!read_search(broker, call, request->before_id, request->since_unix_ms,
                     request->until_unix_ms, &search))
        return true;
    search.has_uid = request->who_case;
    search.uid = request->uid;
    if (!search.has_uid && !request->since_unix_ms && !request->until_unix_ms)
        search.first_id = 1; /* The limit bounds it. */

    PB(GetHistoryReply) *reply = NEW(&call->arena, get_history_reply);
    if (!reply)
        return call_respond(call, NULL);
    int64_t limit = history_rows(request->limit);
    if (!store_each_ended_lease(broker->store, broker->ledger, &search, limit, add_to_history,
                                &(struct history){broker, &call->arena, reply}))
        return call_fail_in_store(broker, call);
    if (reply->n_leases == (size_t)limit)
        search.first_id = (int64_t)reply->leases[limit - 1]->id;
    reply->next_before_id = next_before_id(&search);
    return call_respond(call, reply);
}

/* Usage */

struct usage_report {
    const struct ledger *ledger;
    struct search search;
    struct arena *arena;
    PB(GetUsageReply) *reply;
};

static PB(GetUsageReply__User) *user_of(const struct usage_report *report,
                                        const struct usage_row *row)
{
    PB(GetUsageReply) *reply = report->reply;
    for (size_t i = 0; i < reply->n_users; i++)
        if (reply->users[i]->uid == row->uid)
            return reply->users[i];

    PB(GetUsageReply__User) *user = NEW(report->arena, get_usage_reply__user);
    if (!APPEND(report->arena, reply, users, user))
        return NULL;
    user->uid = row->uid;
    user->user =
        arena_text(report->arena, is_utf8(row->user) ? row->user : escaped(row->user).text);
    return user->user ? user : NULL;
}

/* How much of a span lies in the period. It is negative if they do not touch. */
static int64_t overlap_ms(const struct search *period, int64_t from_ms, int64_t to_ms)
{
    return min(to_ms, period->until_ms) - max(from_ms, period->since_ms);
}

static bool is_refusal(enum outcome outcome)
{
    return outcome == OUTCOME_REFUSED || outcome == OUTCOME_BUSY || outcome == OUTCOME_TIMED_OUT;
}

/* Only a lease's totals are kept, so they are spread evenly over its time. */
static void add_memory(PB(GetUsageReply__User) *user, const struct search *period,
                       int64_t granted_ms, struct meter meter)
{
    int64_t inside_ms = overlap_ms(period, granted_ms, meter.until_ms);
    if (inside_ms <= 0)
        return;
    double part = (double)inside_ms / (double)(meter.until_ms - granted_ms);
    user->leased_gib_hours += part * meter.leased_mib_s / MIB_S_PER_GIB_HOUR;
    user->used_gib_hours += part * meter.used_mib_s / MIB_S_PER_GIB_HOUR;
}

static bool add_to_usage(const struct usage_row *row, void *context)
{
    const struct usage_report *report = context;
    const struct search *period = &report->search;
    PB(GetUsageReply__User) *user = user_of(report, row);
    if (!user)
        return false;

    int64_t end_ms = row->ended_ms ? row->ended_ms : report->ledger->now_ms;
    int64_t waited_until_ms = row->granted_ms ? row->granted_ms : end_ms;
    int64_t waited_ms = overlap_ms(period, row->submitted_ms, waited_until_ms);
    if (waited_until_ms - row->submitted_ms >= LEAST_WAIT_MS && waited_ms > 0) {
        user->waits++;
        user->waited_ms += (uint64_t)waited_ms;
    }
    user->refusals += is_refusal(row->outcome) && end_ms < period->until_ms;
    if (!row->granted_ms || row->granted_ms >= period->until_ms)
        return true;

    user->jobs += row->kind == KIND_JOB || (row->kind == KIND_BUFFER && !row->has_parent);
    const struct lease *live = row->ended_ms ? NULL : ledger_find(report->ledger, row->id);
    if (!row->has_parent)
        add_memory(user, period, row->granted_ms,
                   live ? lease_meter(report->ledger, live) : row->meter);
    return true;
}

bool answer_usage(struct broker *broker, struct call *call)
{
    const PB(GetUsageRequest) *request = call->request;
    struct usage_report report = {.ledger = broker->ledger, .arena = &call->arena};
    if (!read_search(broker, call, request->before_id, request->since_unix_ms,
                     request->until_unix_ms, &report.search))
        return true;
    report.search.until_ms = min(report.search.until_ms, broker->ledger->now_ms);

    report.reply = NEW(&call->arena, get_usage_reply);
    if (!report.reply)
        return call_respond(call, NULL);
    if (report.search.since_ms >= report.search.until_ms)
        report.search.first_id = 1; /* The whole period is in the future. */
    else if (!store_each_usage(broker->store, &report.search, add_to_usage, &report))
        return call_fail_in_store(broker, call);
    report.reply->until_unix_ms = report.search.until_ms;
    report.reply->next_before_id = next_before_id(&report.search);
    return call_respond(call, report.reply);
}

/* The database itself */

bool answer_check_database(struct broker *broker, struct call *call)
{
    struct store_facts facts;
    if (!store_probe(broker->store, &facts))
        return call_fail_in_store(broker, call);

    PB(CheckDatabaseReply) *reply = NEW(&call->arena, check_database_reply);
    if (!reply)
        return call_respond(call, NULL);
    reply->path =
        arena_text(&call->arena, is_utf8(facts.path) ? facts.path : escaped(facts.path).text);
    reply->bytes = (uint64_t)facts.bytes;
    reply->free_bytes = (uint64_t)facts.free_bytes;
    return call_respond(call, reply->path ? reply : NULL);
}
