#include "maintenance.h"

#define EVERY_MS HOUR_MS
#define BETWEEN_STEPS_MS 20

/* Fewer than one step can remove, so that a flood cannot outrun it. */
enum {
    REQUESTS_BETWEEN_TRIMS = 200
};

/* A step that fails is not reported: the next commit fails for the same cause, and says so. */
static void forget_the_old(struct upkeep *upkeep, struct broker *broker)
{
    int64_t now_ms = broker->ledger->now_ms;
    bool more = false;
    store_end(broker->store,
              store_begin(broker->store, false) &&
                  store_forget_before(broker->store, now_ms - broker->keep_history_ms, &more));
    upkeep->next_ms = now_ms + (more ? BETWEEN_STEPS_MS : EVERY_MS);
}

static void forget_fleeting(struct upkeep *upkeep, struct broker *broker)
{
    bool more = false;
    store_end(broker->store, store_begin(broker->store, false) &&
                                 store_forget_fleeting(broker->store, upkeep->trimmed_id, &more));
    if (!more)
        upkeep->trimmed_id = broker->ledger->last_id;
}

void upkeep_step(struct upkeep *upkeep, struct broker *broker)
{
    const struct ledger *ledger = broker->ledger;
    if (ledger->now_ms >= broker->backup.ends_ms)
        backup_end(&broker->backup);
    if (ledger->now_ms >= upkeep->next_ms)
        forget_the_old(upkeep, broker);
    if (!upkeep->trimmed_id)
        upkeep->trimmed_id = ledger->last_id;
    if (ledger->last_id - upkeep->trimmed_id >= REQUESTS_BETWEEN_TRIMS)
        forget_fleeting(upkeep, broker);
}

int64_t upkeep_next_ms(const struct upkeep *upkeep, const struct broker *broker)
{
    return least(upkeep->next_ms, broker->backup.snapshot ? broker->backup.ends_ms : NEVER);
}
