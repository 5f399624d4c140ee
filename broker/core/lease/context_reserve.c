/* The processes that map a buffer, and the room that the broker makes for their contexts. */
#include "lease.h"

void give_context_room(struct lease *lease, struct holder *holder, int64_t room_bytes)
{
    struct share *share = &lease->shares[0];
    holder->room_bytes = room_bytes;
    share->room_bytes += room_bytes;
    share->card->outside_bytes -= context_credit(share->card, holder->process.pid, room_bytes);
}

/*
 * A process has one context on a card, so the room for it passes to its next buffer there. If it
 * has none, the room stays in the share.
 */
void pass_on_room(struct ledger *ledger, struct lease *lease, struct holder *holder)
{
    struct share *share = &lease->shares[0];
    uint32_t pid = holder->process.pid;
    int64_t room_bytes = holder->room_bytes;
    struct lease *heir =
        room_bytes && !lease->parent ? other_buffer_on(ledger, lease, pid, share->card) : NULL;
    holder->room_bytes = 0;
    if (!heir)
        return;
    share->room_bytes -= room_bytes;
    heir->shares[0].room_bytes += room_bytes;
    lease_holder(heir, pid)->room_bytes += room_bytes;
    books_update(ledger, heir);
    mark_changed(ledger, heir, CHANGED_RECORD);
}
