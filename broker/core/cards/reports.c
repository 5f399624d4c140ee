/* Taking in a worker's report. */
#include <stdio.h>

#include "cards.h"

static void take_buffer(struct ledger *ledger, const struct card *card, const struct report *report)
{
    struct lease *lease = ledger_find(ledger, report->order.make_id);
    if (!lease || lease->buffer != BUFFER_MAKING || lease->shares[0].card != card)
        return; /* It is an orphan. */
    lease->buffer = report->trouble ? BUFFER_NONE : BUFFER_MADE;
    books_update(ledger, lease);
    lease_finish_if_returned(ledger, lease);
}

static void take_condition(struct ledger *ledger, struct card *card, const struct report *report)
{
    const struct card_traits *traits = &report->traits;
    if (traits->usable_bytes != card->traits.usable_bytes ||
        traits->context_bytes != card->traits.context_bytes)
        ledger->recheck_queue = ledger->queue_stale = true;
    card->traits = *traits;

    health_take_report(ledger, card, report);
    if (report->trouble) {
        snprintf(card->last_error, sizeof(card->last_error), "%s", report->error);
        card->setbacks++;
        card->retry_ms = ledger->now_ms + least(RETRY_MS * card->setbacks, IDLE_SAMPLE_MS);
    } else if (report->order.make_id || report->held_bytes > card->held_bytes) {
        card->setbacks = 0;
    }
}

void ledger_report(struct ledger *ledger, struct card *card, const struct report *report)
{
    take_condition(ledger, card, report);
    card->busy = false;
    card->completed_at = card->ordered_at;
    card->held_bytes = report->held_bytes;
    health_update(ledger, card);
    take_buffer(ledger, card, report);

    if (report->order.sample) {
        card->sampled_at = card->ordered_at;
        card->sampled_ms = ledger->now_ms;
        bool read = !report->faulty && survey(ledger, card, &report->sample);
        card->failed_samples = read ? 0 : card->failed_samples + 1;
        if (read && report->order.read_activity)
            idle_take_sample(ledger, card, &report->sample);
    }
    concede(card);
    requeue_what_no_longer_fits(ledger, card);
    if (report->trouble)
        note_failures(ledger, card, report);

    /* Requests that are not settled may have been waiting for this sample. */
    if (card->awaited && report->order.sample) {
        card->awaited = false;
        ledger->queue_stale = true;
    }
}
