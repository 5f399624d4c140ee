#include "user_limits.h"

#include "call.h"

static bool refuse(struct call *call, enum cause cause, const char *verb, int limit,
                   const char *what, const char *advice)
{
    call->reason = (struct reason){.cause = cause, .requested = 1, .limit = limit};
    return !call_fail(call, PB_ENUM(CODE, RESOURCE_EXHAUSTED),
                      "you %s %d %s, which is the most for anyone: %s", verb, limit, what, advice);
}

bool may_ask_for_a_lease(struct call *call, const struct user *user)
{
    if (user->waiting >= MAX_WAITING_PER_USER)
        return refuse(call, CAUSE_QUOTA_QUEUED, "have", MAX_WAITING_PER_USER, "requests waiting",
                      "let some start first");

    return user->all_leases < MAX_LEASES_PER_USER ||
           refuse(call, CAUSE_QUOTA_LEASES, "hold", MAX_LEASES_PER_USER, "leases",
                  "release some first");
}

bool may_add_a_process(struct call *call, const struct user *user)
{
    return user->processes < MAX_PROCESSES_PER_USER ||
           refuse(call, CAUSE_NONE, "have", MAX_PROCESSES_PER_USER, "processes in your leases",
                  "end some first");
}
