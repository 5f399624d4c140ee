/* Each user's recent use: bytes times time, halving every USAGE_HALF_LIFE_MS. */
#include <math.h>

#include "books.h"

static double decay(int64_t ms)
{
    return exp2(-(double)ms / (double)USAGE_HALF_LIFE_MS);
}

/* What holding `bytes` for `ms` counts for at the end of that time. */
static double decayed_usage(int64_t bytes, int64_t ms)
{
    return (double)bytes * (double)USAGE_HALF_LIFE_MS / M_LN2 * (1 - decay(ms));
}

void fairshare_accrue(const struct ledger *ledger, struct user *user)
{
    int64_t ms = ledger->now_ms - user->usage_ms;
    if (!ms)
        return;
    user->usage =
        user->usage * decay(ms) + decayed_usage(user->leased_bytes + user->outside_bytes, ms);
    user->usage_ms = ledger->now_ms;
}

bool ledger_recall_use(struct ledger *ledger, uint32_t uid, int64_t bytes, int64_t from_ms,
                       int64_t until_ms)
{
    struct user *user = ledger_user(ledger, uid);
    if (!user)
        return false;
    until_ms = min(until_ms, ledger->now_ms);
    fairshare_accrue(ledger, user);
    user->usage +=
        decayed_usage(bytes, max(0, until_ms - from_ms)) * decay(ledger->now_ms - until_ms);
    return true;
}

void fairshare_note_lease(struct ledger *ledger, int64_t held_ms)
{
    ledger->typical_lease_ms += ((double)held_ms - ledger->typical_lease_ms) / 16;
}

/*
 * Lower goes first. What a user holds now counts as if it were held for one more typical lease.
 * Otherwise, when much is freed at once, the user with slightly less past use would get all of it.
 */
double fairshare_weighted_usage(const struct ledger *ledger, struct user *user)
{
    fairshare_accrue(ledger, user);
    int64_t ahead_ms = max(1, (int64_t)ledger->typical_lease_ms);
    double usage = user->usage + decayed_usage(user->leased_bytes + user->outside_bytes, ahead_ms);
    return usage / (double)user->limits[FIELD_WEIGHT].value;
}
