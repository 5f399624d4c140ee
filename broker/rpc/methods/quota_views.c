/* The methods that show quotas. */
#include "broker/rpc/encode/encode.h"
#include "methods.h"

static PB(Rule) *encode_rule(struct arena *arena, const struct rule *rule)
{
    PB(Rule) *message = NEW(arena, rule);
    if (!message)
        return NULL;
    message->field = (PB(Field))rule->field;
    message->value = rule->value;
    if (rule->scope == SCOPE_BUILT_IN)
        return message;
    message->subject = encode_subject(arena, rule);
    return message->subject ? message : NULL;
}

bool answer_list_quotas(struct broker *broker, struct call *call)
{
    const struct ledger *ledger = broker->ledger;
    PB(ListQuotasReply) *reply = NEW(&call->arena, list_quotas_reply);
    bool ok = reply;
    for (size_t i = 0; ok && i < ledger->rule_count; i++)
        ok = APPEND(&call->arena, reply, rules, encode_rule(&call->arena, &ledger->rules[i]));
    return call_respond(call, ok ? reply : NULL);
}

static bool add_limit(struct arena *arena, PB(GetQuotaReply) *reply, const struct rule *rule,
                      int64_t in_use)
{
    PB(GetQuotaReply__Limit) *limit = NEW(arena, get_quota_reply__limit);
    if (!APPEND(arena, reply, limits, limit))
        return false;
    limit->rule = encode_rule(arena, rule);
    limit->in_use = in_use;
    return limit->rule;
}

bool act_get_quota(struct broker *broker, struct call *call)
{
    const PB(GetQuotaRequest) *request = call->request;
    struct arena *arena = &call->arena;
    const struct user *user = NULL;
    uint32_t uid = request->who_case ? request->uid : call->caller.uid;
    if (!directory_allow_lookup(broker->directory, uid, call->caller.uid))
        return call_fail(call, PB_ENUM(CODE, FAILED_PRECONDITION),
                         "you have asked about %d users who never came to the broker, which is the "
                         "most for anyone but root: `gpubroker quota list` shows every rule",
                         MAX_LOOKUPS_OF_OTHERS);
    if (!find_user(broker, call, uid, &user))
        return false;
    PB(GetQuotaReply) *reply = user ? NEW(arena, get_quota_reply) : NULL;
    if (!reply)
        return call_respond(call, NULL);
    reply->uid = user->uid;
    reply->user = arena_text(arena, directory_name(broker->directory, user->uid).text);
    reply->outside_bytes = (uint64_t)user->outside_bytes;

    const int64_t in_use[FIELD_END] = {
        [FIELD_MEM] = user->leased_bytes + user->outside_bytes,
        [FIELD_LEASES] = user->leases,
        [FIELD_QUEUED] = user->waiting,
    };
    bool ok = reply->user;
    for (enum field field = FIELD_MEM; ok && field < FIELD_GROUP_MEM; field++)
        ok = add_limit(arena, reply, &user->limits[field], in_use[field]);
    for (size_t i = 0; ok && i < user->group_count; i++) {
        const struct rule *group_limit = ledger_group_limit(broker->ledger, user->groups[i]);
        ok = !group_limit || add_limit(arena, reply, group_limit,
                                       ledger_group_bytes(broker->ledger, group_limit->id));
    }
    return call_respond(call, ok ? reply : NULL);
}

bool answer_quota_history(struct broker *broker, struct call *call)
{
    const PB(GetQuotaHistoryRequest) *request = call->request;
    struct change_list list = {&call->arena, NEW(&call->arena, quota_changes)};
    if (list.reply &&
        !store_each_rule_change(broker->store, history_rows(request->limit), encode_change, &list))
        return call_fail_in_store(broker, call);
    return call_respond(call, list.reply);
}
