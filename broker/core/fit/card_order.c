
#include "fit.h"
#include "proto/numbering.h"

static bool list_rises(const struct ledger *ledger, const struct request *request)
{
    int64_t last_index = -1;
    for (int i = 0; i < request->listed_count; i++) {
        if (request->listed[i] == NOT_A_CARD)
            continue;
        if (ledger->cards[request->listed[i]].spec.index < last_index)
            return false;
        last_index = ledger->cards[request->listed[i]].spec.index;
    }
    return true;
}

bool list_fixes_order(const struct ledger *ledger, const struct request *request)
{
    return request->listed_count == request->count || !list_rises(ledger, request);
}

/* A caller with no CUDA_VISIBLE_DEVICES lists every card by index, which asks for no order. */
static bool lists_cards_by_index(const struct ledger *ledger, const struct request *request)
{
    for (int i = 0; i < request->listed_count; i++)
        if (request->listed[i] != NOT_A_CARD &&
            ledger->cards[request->listed[i]].spec.index != (uint32_t)i)
            return false;
    return true;
}

/* In a list that fixes no order, this is the card's index as the caller's NVML has it. */
static int place_in_list(const struct ledger *ledger, const struct request *request, int card)
{
    for (int i = 0; i < request->listed_count; i++)
        if (request->listed[i] == card)
            return i;
    return (int)ledger->cards[card].spec.index;
}

static bool follows_reservation(const struct ledger *ledger, const struct lease *lease)
{
    const struct lease *parent = lease->parent;
    return parent &&
           (parent->request.count == lease->request.count || !list_rises(ledger, &parent->request));
}

static void find_rising_order(const int *keys, int count, int *order)
{
    for (int slot = 0; slot < count; slot++) {
        int i = slot;
        for (; i > 0 && keys[order[i - 1]] > keys[slot]; i--)
            order[i] = order[i - 1];
        order[i] = slot;
    }
}

/* `order[i]` becomes the slot whose card should be the job's device i. */
static void choose_order(const struct ledger *ledger, const struct lease *lease,
                         const struct placement *placement, int *order)
{
    const struct request *request = &lease->request;
    bool by_list = list_fixes_order(ledger, request) && !lists_cards_by_index(ledger, request);
    bool by_reservation = !by_list && follows_reservation(ledger, lease);

    int keys[MAX_LEASE_GPUS];
    FOR_EACH_SLOT (slot, lease)
        keys[slot] = by_reservation
                         ? lease_slot_on(lease->parent, &ledger->cards[placement->cards[slot]])
                         : place_in_list(ledger, request, placement->cards[slot]);
    if (by_list || by_reservation)
        find_rising_order(keys, request->count, order);
    else
        find_unambiguous_order(keys, request->count, order);
}

void order_cards(const struct ledger *ledger, const struct lease *lease, const struct load *loads,
                 struct placement *placement)
{
    int order[MAX_LEASE_GPUS];
    choose_order(ledger, lease, placement, order);

    struct placement ordered = *placement;
    FOR_EACH_SLOT (slot, lease) {
        int card = ordered.cards[slot] = placement->cards[order[slot]];
        int64_t free_bytes = loads[card].capacity_bytes - loads[card].taken_bytes;
        if (!(lease->request.allowed[slot] & CARD_BIT(card)) ||
            lease->shares[slot].bytes > free_bytes)
            return;
    }
    *placement = ordered;
}
