/* A lease in the form in which it is stored, and its way back into a ledger. */
#include "lease.h"

void lease_image(const struct lease *lease, struct lease_image *image)
{
    bool placed = lease->granted_ms != 0;
    *image = (struct lease_image){
        .id = lease->id,
        .request = lease->request,
        .size_source = lease->size_source,
        .time_ms = lease->time_ms,
        .time_from_quota = lease->time_ms && !lease->request.time_ms,
        .state = lease->state == STATE_PREPARING ? STATE_WAITING : lease->state,
        .outcome = lease->outcome,
        .reason = lease->reason,
        .must_stop = lease->must_stop,
        .closing = lease->closing,
        .submitted_ms = lease->submitted_ms,
        .granted_ms = lease->granted_ms,
        .meter = lease->meter,
    };
    image->reason.card = NULL;
    FOR_EACH_SLOT (slot, lease) {
        const struct share *share = &lease->shares[slot];
        image->shares[slot].card = placed ? share->card->number : -1;
        image->shares[slot].bytes = share->bytes;
        image->shares[slot].context_reserve_bytes = share->context_reserve_bytes;
        image->shares[slot].peak_bytes = share->peak_bytes;
    }
}

struct lease *ledger_restore(struct ledger *ledger, const struct lease_image *image)
{
    bool has_no_size =
        image->state == STATE_WAITING && image->request.size_kind == SIZE_WHOLE_CARDS;
    int64_t bytes[MAX_LEASE_GPUS];
    for (int slot = 0; slot < image->request.count; slot++)
        bytes[slot] = has_no_size ? 0 : image->shares[slot].bytes;

    struct lease *lease = lease_create(ledger, image->id, &image->request, bytes);
    if (!lease)
        return NULL;
    lease->size_source = image->size_source;
    lease->time_ms = image->time_ms;
    lease->submitted_ms = image->submitted_ms;
    lease->confirmed = true;
    ledger->recheck_queue = true;
    if (image->state == STATE_WAITING)
        return lease;

    FOR_EACH_SLOT (slot, lease) {
        struct share *share = &lease->shares[slot];
        share->card = &ledger->cards[image->shares[slot].card];
        share->context_reserve_bytes = image->shares[slot].context_reserve_bytes;
        share->peak_bytes = image->shares[slot].peak_bytes;
    }
    lease->granted_ms = image->granted_ms;
    lease->outcome = image->outcome;
    lease->reason = image->reason;
    lease->must_stop = image->must_stop;
    lease->closing = image->closing;
    if (lease->request.kind == KIND_BUFFER)
        lease->buffer = BUFFER_ADOPTED;
    lease_move(ledger, lease, STATE_PREPARING);
    lease_move(ledger, lease, STATE_GRANTED);
    lease->meter = image->meter;
    return lease;
}

static void recount_context_reserve(struct ledger *ledger, struct lease *lease)
{
    lease->shares[0].context_reserve_bytes = 0;
    const struct holder *holder;
    DL_FOREACH (lease->holders, holder)
        lease->shares[0].context_reserve_bytes += holder->context_reserve_bytes;
    books_update(ledger, lease);
}

void ledger_finish_restoring(struct ledger *ledger)
{
    for (struct lease *lease = ledger->by_id; lease; lease = lease->hh.next) {
        if (lease->holders && lease->buffer == BUFFER_ADOPTED)
            recount_context_reserve(ledger, lease);
        if (lease->holders)
            continue;
        if (lease->state == STATE_WAITING)
            lease_end(ledger, lease, OUTCOME_CANCELLED);
        else if (lease->state == STATE_GRANTED &&
                 (lease->request.kind != KIND_RESERVATION || lease->closing))
            lease_close(ledger, lease, OUTCOME_EXITED);
    }
}
