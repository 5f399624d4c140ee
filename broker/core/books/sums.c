/*
 * The sums over leases. Nothing adds to a card's or a user's figures directly: a lease is recounted
 * after each change, and the difference is carried up to its parent, its cards and its user.
 */
#include "books.h"

#define CHECKPOINT_MS (10 * MINUTE_MS)

static bool has_promise(const struct lease *lease)
{
    return lease->state != STATE_WAITING && lease->state != STATE_ENDED;
}

/* Adds up a share's processes, its buffer and its child leases. */
static struct sums count_share(struct lease *lease, int slot)
{
    struct share *share = &lease->shares[slot];
    struct sums sums = {.context_reserve_bytes = share->context_reserve_bytes,
                        .returning_bytes = share->returning_bytes};
    int64_t own_bytes = share->unjoined_bytes;
    int64_t used_bytes = share->unjoined_bytes;
    int64_t paused_bytes = 0;
    bool may_use_all = lease->request.unheld && lease->holders;

    const struct holder *holder;
    DL_FOREACH (lease->holders, holder) {
        const struct draw *draw = &holder->draws[slot];
        own_bytes += draw->drawn_bytes;
        used_bytes += draw->in_use_bytes;
        sums.extra_margin_bytes += draw->extra_margin_bytes;
        may_use_all |= draw->unknown;
        if (!draw->use.paused_bytes)
            continue;

        /* A paused process's unused margin counts toward the memory that it waits for. */
        lease->paused = true;
        paused_bytes += max(0, draw->use.used_bytes + draw->unseen_bytes + draw->use.paused_bytes -
                                   draw->drawn_bytes);
    }
    if (lease->buffer != BUFFER_NONE)
        own_bytes = used_bytes = share->bytes;
    share->taken_bytes = own_bytes;

    sums.spent_bytes = own_bytes + share->returning_bytes;
    if (lease->buffer != BUFFER_NONE)
        sums.spent_bytes += share->context_reserve_bytes;

    share->children_wanted_bytes = 0;
    const struct lease *child;
    DL_FOREACH2 (lease->children, child, next_sibling) {
        int child_slot = lease_slot_on(child, share->card);
        if (child_slot < 0)
            continue;
        const struct share *part = &child->shares[child_slot];
        share->taken_bytes += part->sums.promised_bytes;
        share->children_wanted_bytes += part->sums.wanted_bytes;
        used_bytes += has_promise(child) ? part->used_bytes : 0;
        sums.spent_bytes += part->sums.spent_bytes;
        sums.extra_margin_bytes += part->sums.extra_margin_bytes;
        sums.returning_bytes += part->sums.returning_bytes;
    }

    if (may_use_all)
        sums.spent_bytes = max(sums.spent_bytes, share->bytes);
    share->used_bytes = used_bytes;
    share->peak_bytes = max(share->peak_bytes, used_bytes);

    /* Memory that a job grew into stays promised until it is seen to be free again. */
    sums.promised_bytes = max(max(share->bytes, share->taken_bytes) + share->context_reserve_bytes,
                              min(share->sums.promised_bytes, sums.spent_bytes));
    sums.owed_bytes = max(0, sums.promised_bytes - sums.spent_bytes - sums.extra_margin_bytes);
    sums.wanted_bytes = max(0, share->taken_bytes + paused_bytes - sums.promised_bytes);
    return sums;
}

void add_sums(struct sums *total, const struct sums *sums, int sign)
{
    total->promised_bytes += sign * sums->promised_bytes;
    total->context_reserve_bytes += sign * sums->context_reserve_bytes;
    total->spent_bytes += sign * sums->spent_bytes;
    total->owed_bytes += sign * sums->owed_bytes;
    total->extra_margin_bytes += sign * sums->extra_margin_bytes;
    total->returning_bytes += sign * sums->returning_bytes;
    total->wanted_bytes += sign * sums->wanted_bytes;
}

struct meter lease_meter(const struct ledger *ledger, const struct lease *lease)
{
    struct meter meter = lease->meter;
    if (!lease->granted_ms)
        return meter;

    int64_t from_ms = max(meter.until_ms, lease->granted_ms);
    meter.until_ms = max(from_ms, lease->ended_ms ? lease->ended_ms : ledger->now_ms);
    double mib_s_per_byte = (double)(meter.until_ms - from_ms) / (double)(MIB * SECOND_MS);
    meter.leased_mib_s += (double)lease->booked_bytes * mib_s_per_byte;
    meter.used_mib_s += (double)lease_used_bytes(lease) * mib_s_per_byte;
    return meter;
}

void books_update(struct ledger *ledger, struct lease *lease)
{
    bool booked = has_promise(lease);
    int entered = booked - lease->booked;
    int64_t booked_bytes = 0;
    int64_t wanted_bytes = 0;
    bool was_paused = lease->paused;
    if (!booked && !lease->booked)
        return;

    lease->meter = lease_meter(ledger, lease);
    lease->paused = false;

    FOR_EACH_SLOT (slot, lease) {
        struct share *share = &lease->shares[slot];
        int64_t was_taken_bytes = share->taken_bytes;
        struct sums sums = booked ? count_share(lease, slot) : (struct sums){0};
        booked_bytes += sums.promised_bytes - sums.context_reserve_bytes;
        wanted_bytes += sums.wanted_bytes;
        if (sums.promised_bytes != share->sums.promised_bytes ||
            sums.wanted_bytes != share->sums.wanted_bytes ||
            (lease->children && share->taken_bytes < was_taken_bytes))
            ledger->queue_stale = true;
        if (!lease->parent) {
            add_sums(&share->card->sums, &share->sums, -1);
            add_sums(&share->card->sums, &sums, 1);
            share->card->leases += entered;
            share->card->exclusive_leases += takes_whole_cards(lease) ? entered : 0;
        }
        share->sums = sums;
    }

    if (!lease->parent && (entered || booked_bytes != lease->booked_bytes)) {
        fairshare_accrue(ledger, lease->user);
        lease->user->leased_bytes += booked_bytes - lease->booked_bytes;
        lease->user->leases += entered;
    }
    if (!lease->parent)
        lease->user->wanted_bytes += wanted_bytes - lease->booked_wanted_bytes;
    if (lease->paused != was_paused)
        mark_changed(ledger, lease, CHANGED_VIEW);
    ledger->pauses += lease->paused && !was_paused;
    lease_plan_expiry(ledger, lease);
    lease->booked = booked;
    lease->booked_bytes = booked_bytes;
    lease->booked_wanted_bytes = wanted_bytes;
    if (lease->parent)
        books_update(ledger, lease->parent);
}

void books_expect_return(struct ledger *ledger, struct share *share, int64_t bytes)
{
    if (!bytes)
        return;
    share->returning_bytes += bytes;
    share->card->returning_ms = share->returning_ms = ledger->now_ms;
    share->card->sample_wanted_at = share->returning_at = next_serial(ledger);
}

/* Has a running lease stored now and then, so that a restart loses little of its peak or meter. */
void books_checkpoint(struct ledger *ledger, struct lease *lease)
{
    int64_t peak_bytes = 0;
    FOR_EACH_SLOT (slot, lease)
        peak_bytes += lease->shares[slot].peak_bytes;
    bool due = ledger->now_ms - max(lease->checkpoint_ms, lease->granted_ms) >= CHECKPOINT_MS;
    bool new_peak = lease->request.kind == KIND_JOB &&
                    peak_bytes - lease->checkpoint_peak_bytes > peak_bytes / 16;
    if (!new_peak && !(due && lease_used_bytes(lease)))
        return;
    lease->checkpoint_ms = ledger->now_ms;
    lease->checkpoint_peak_bytes = peak_bytes;
    lease->meter = lease_meter(ledger, lease);
    mark_changed(ledger, lease, CHANGED_RECORD);
}
