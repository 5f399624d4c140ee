#include "figures.h"

#include <string.h>
#include <utlist.h>

const char *const part_names[PART_COUNT] = {"used", "unused", "outside", "free"};
const char *const condition_names[CONDITION_COUNT] = {"in_service", "failed", "drained"};

void measure_cards(const struct ledger *ledger, int64_t bytes[MAX_GPUS][PART_COUNT])
{
    memset(bytes, 0, MAX_GPUS * sizeof(*bytes));
    const struct lease *lease;
    DL_FOREACH (ledger->leases, lease) {
        if (lease->parent || lease->state != STATE_GRANTED)
            continue;
        FOR_EACH_SLOT (slot, lease)
            bytes[lease->shares[slot].card->number][PART_USED] += lease->shares[slot].used_bytes;
    }

    for (int i = 0; i < ledger->card_count; i++) {
        const struct card *card = &ledger->cards[i];
        bytes[i][PART_USED] += card->sums.context_reserve_bytes;
        bytes[i][PART_UNUSED] = max(0, card->sums.promised_bytes - bytes[i][PART_USED]);
        bytes[i][PART_OUTSIDE] = card->outside_bytes;
        bytes[i][PART_FREE] = available_bytes(card);
    }
}

enum condition condition_of(const struct card *card)
{
    if (card->health != HEALTH_OK)
        return CONDITION_FAILED;
    return card->fault[0] ? CONDITION_DRAINED : CONDITION_IN_SERVICE;
}

int64_t count_waiting(const struct ledger *ledger)
{
    int64_t count = ledger->waiting;
    const struct lease *lease;
    DL_FOREACH (ledger->leases, lease)
        count += lease_is_waiting(lease);
    return count;
}
