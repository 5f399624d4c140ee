/* Another process comes to map a buffer. */
#include "cards.h"

static bool add_holder(struct ledger *ledger, struct lease *lease, struct open_call *call)
{
    const struct card *card = lease->shares[0].card;
    uint32_t pid = call->process.pid;
    int64_t room_bytes = call->has_context_room || other_buffer_on(ledger, lease, pid, card)
                             ? 0
                             : card->traits.context_bytes;
    int64_t new_bytes = room_bytes - (lease->parent ? 0 : context_credit(card, pid, room_bytes));

    struct reason obstacle;
    if (new_bytes && new_bytes > card_room_to_grow(ledger, lease, 0, &obstacle)) {
        call->refusal = obstacle;
        call->refusal.requested = room_bytes;
        return false;
    }
    struct holder *holder = ledger_adopt(ledger, lease, call->process, false);
    if (!holder)
        return false;
    give_context_room(lease, holder, room_bytes);
    books_update(ledger, lease);
    return true;
}

bool ledger_open(struct ledger *ledger, struct lease *lease, struct open_call *call)
{
    struct card *card = lease->shares[0].card;
    if (call->stage == OPEN_NEW) {
        card->sample_wanted_at = call->waiting_at = next_serial(ledger);
        call->stage = OPEN_MEASURING;
    }
    if (call->stage == OPEN_MEASURING) {
        if (card->sampled_at < call->waiting_at)
            return false;
        if (!lease_holder(lease, call->process.pid) && !add_holder(ledger, lease, call))
            return true;
        call->waiting_at = next_serial(ledger);
        call->stage = OPEN_LETTING_GO;
    }
    return hold_has_let_go(card, call->waiting_at);
}
