/* Which leases are in a waiting request's way. */
#include "fit.h"

card_set ledger_cards_for(const struct ledger *ledger, const struct lease *lease)
{
    struct load loads[MAX_GPUS];
    compute_loads(ledger, lease, VIEW_EMPTY, loads);
    return cards_that_fit(ledger, lease, loads, ALL_CARDS);
}

bool lease_stands_in_way(const struct lease *other, const struct lease *waiter, card_set cards)
{
    const struct reason *reason = &waiter->reason;
    uint64_t parent_id = other->parent ? other->parent->id : 0;
    if (other == waiter || parent_id != waiter->request.parent_id)
        return false;

    if (reason->cause == CAUSE_QUOTA_GROUP_MEM)
        return user_in_group(other->user, reason->id);
    if (reason->cause == CAUSE_QUOTA_MEM || reason->cause == CAUSE_QUOTA_LEASES)
        return other->user == waiter->user;
    FOR_EACH_SLOT (slot, other)
        if (cards & CARD_BIT(other->shares[slot].card->number))
            return true;
    return false;
}
