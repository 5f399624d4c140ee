/* Users, and which of the admin's rules apply to each. */
#include <stdlib.h>
#include <string.h>

#include "books.h"

static const int64_t built_in[FIELD_GROUP_MEM] = {
    [FIELD_MEM] = NO_LIMIT,  [FIELD_LEASES] = NO_LIMIT, [FIELD_QUEUED] = NO_LIMIT,
    [FIELD_TIME] = NO_LIMIT, [FIELD_WEIGHT] = 1,        [FIELD_PRIORITY] = 0,
};

int rule_compare(const void *left, const void *right)
{
    const struct rule *a = left;
    const struct rule *b = right;
    LOWER_FIRST(a->scope, b->scope);
    LOWER_FIRST(a->id, b->id);
    LOWER_FIRST(a->field, b->field);
    return 0;
}

static const struct rule *find_rule(const struct ledger *ledger, enum scope scope, uint32_t id,
                                    enum field field)
{
    struct rule key = {.scope = scope, .id = id, .field = field};
    if (!ledger->rule_count)
        return NULL;
    return bsearch(&key, ledger->rules, ledger->rule_count, sizeof(key), rule_compare);
}

/* In every field the larger value is the more generous. */
static const struct rule *best_group_rule(const struct ledger *ledger, const struct user *user,
                                          enum field field)
{
    const struct rule *best = NULL;
    for (size_t i = 0; i < user->group_count; i++) {
        const struct rule *rule = find_rule(ledger, SCOPE_GROUP, user->groups[i], field);
        if (rule && (!best || rule->value > best->value))
            best = rule;
    }
    return best;
}

void quota_resolve(const struct ledger *ledger, struct user *user)
{
    for (enum field field = FIELD_MEM; field < FIELD_GROUP_MEM; field++) {
        const struct rule *rule = find_rule(ledger, SCOPE_USER, user->uid, field);
        if (!rule)
            rule = best_group_rule(ledger, user, field);
        if (!rule)
            rule = find_rule(ledger, SCOPE_DEFAULT, 0, field);
        user->limits[field] =
            rule ? *rule : (struct rule){.field = field, .value = built_in[field]};
    }
}

struct user *ledger_user(struct ledger *ledger, uint32_t uid)
{
    struct user *user;
    LL_SEARCH_SCALAR(ledger->users, user, uid, uid);
    if (user)
        return user;

    user = calloc(1, sizeof(*user));
    if (!user)
        return NULL;
    user->uid = uid;
    user->usage_ms = ledger->now_ms;
    quota_resolve(ledger, user);
    LL_PREPEND(ledger->users, user);
    return user;
}

bool ledger_set_groups(struct ledger *ledger, uint32_t uid, const uint32_t *groups, size_t count)
{
    struct user *user = ledger_user(ledger, uid);
    if (!user)
        return false;
    size_t size = count * sizeof(*groups);
    if (user->groups && count == user->group_count &&
        (!count || memcmp(groups, user->groups, size) == 0))
        return true;

    uint32_t *copy = malloc(size + 1);
    if (!copy)
        return false;
    if (count)
        memcpy(copy, groups, size);
    free(user->groups);
    user->groups = copy;
    user->group_count = count;
    quota_resolve(ledger, user);
    ledger->recheck_queue = ledger->queue_stale = true;
    return true;
}

bool user_in_group(const struct user *user, uint32_t gid)
{
    for (size_t i = 0; i < user->group_count; i++)
        if (user->groups[i] == gid)
            return true;
    return false;
}

const struct rule *ledger_group_limit(const struct ledger *ledger, uint32_t gid)
{
    return find_rule(ledger, SCOPE_GROUP, gid, FIELD_GROUP_MEM);
}

static int64_t counted_bytes(const struct user *user, enum counting counting)
{
    if (counting == COUNT_NOTHING)
        return 0;
    if (counting == COUNT_PINNED)
        return user->pinned_bytes;
    return user->leased_bytes + user->outside_bytes +
           (counting == COUNT_CHARGED_AND_WANTED ? user->wanted_bytes : 0);
}

static int64_t group_bytes(const struct ledger *ledger, uint32_t gid, enum counting counting)
{
    int64_t bytes = 0;
    const struct user *user;
    LL_FOREACH (ledger->users, user)
        if (user_in_group(user, gid))
            bytes += counted_bytes(user, counting);
    return bytes;
}

int64_t ledger_group_bytes(const struct ledger *ledger, uint32_t gid)
{
    return group_bytes(ledger, gid, COUNT_CHARGED);
}

/* How much more the user may hold, which is negative above the quota. `tightest` gets the rule. */
int64_t quota_free_bytes(const struct ledger *ledger, const struct user *user,
                         enum counting counting, struct reason *tightest)
{
    *tightest = (struct reason){.cause = CAUSE_QUOTA_MEM, .limit = user->limits[FIELD_MEM].value};
    int64_t free_bytes = tightest->limit - counted_bytes(user, counting);

    for (size_t i = 0; i < user->group_count; i++) {
        const struct rule *limit = ledger_group_limit(ledger, user->groups[i]);
        int64_t bytes = limit ? limit->value - group_bytes(ledger, limit->id, counting) : NO_LIMIT;
        if (limit && bytes < free_bytes) {
            free_bytes = bytes;
            *tightest = (struct reason){
                .cause = CAUSE_QUOTA_GROUP_MEM, .limit = limit->value, .id = limit->id};
        }
    }
    tightest->available = max(0, free_bytes);
    return free_bytes;
}
