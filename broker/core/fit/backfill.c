/* Keeping cards for an overdue request. Leases that end before it is due may still start there. */
#include "fit.h"

static void mark_kept(struct ledger *ledger, const struct lease *lease, card_set cards,
                      int64_t kept_from_ms)
{
    for (int i = 0; i < ledger->card_count; i++) {
        struct card *card = &ledger->cards[i];
        if (cards & CARD_BIT(i) && kept_from_ms < card->kept_from_ms) {
            card->kept_from_ms = kept_from_ms;
            card->kept_for = lease->id;
        }
    }
}

/* Takes out of `loads` the leases that end next after `after_ms`, and returns when that is. */
static int64_t remove_next_to_end(const struct ledger *ledger, struct load *loads, int64_t after_ms)
{
    int64_t next_ms = NEVER;
    const struct lease *lease;
    DL_FOREACH (ledger->leases, lease) {
        int64_t end_ms = lease_end_ms(ledger, lease);
        if (!lease->parent && end_ms > after_ms)
            next_ms = min(next_ms, end_ms);
    }

    DL_FOREACH (ledger->leases, lease)
        if (!lease->parent && next_ms != NEVER && lease_end_ms(ledger, lease) == next_ms)
            add_to_loads(loads, lease, -1);
    return next_ms;
}

/*
 * If declared times show when and where the request can start, only those cards are kept, from that
 * time. Otherwise every card that could take it is kept from now, since any one of them might have
 * a job that never ends. Returns the cards that could take it.
 */
card_set keep_cards(struct ledger *ledger, const struct lease *lease, card_set among)
{
    struct load loads[MAX_GPUS];
    struct placement placement;

    compute_loads(ledger, lease, VIEW_NO_LEASES, loads);
    if (!find_placement(ledger, lease, loads, among, &placement))
        return 0; /* Outsiders are in its way, and keeping cards would not move them. */
    card_set candidates = cards_that_fit(ledger, lease, loads, among);

    compute_loads(ledger, lease, VIEW_NOW, loads);
    for (int64_t at_ms = ledger->now_ms - 1; at_ms != NEVER;
         at_ms = remove_next_to_end(ledger, loads, at_ms)) {
        if (find_placement(ledger, lease, loads, among, &placement)) {
            card_set chosen = 0;
            FOR_EACH_SLOT (slot, lease)
                chosen |= CARD_BIT(placement.cards[slot]);
            mark_kept(ledger, lease, chosen, at_ms);
            return candidates;
        }
    }
    mark_kept(ledger, lease, candidates, ledger->now_ms);
    return candidates;
}
