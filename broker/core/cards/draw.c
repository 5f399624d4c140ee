/* A job's processes take their lease out of escrow, and give it back. */
#include "cards.h"

/*
 * In a small lease, a few full margins would leave too little for the next process's context. An
 * automatic size goes by its ceiling, so that the job has the same margins as in its first run.
 */
static int64_t margin_bytes(const struct ledger *ledger, const struct lease *lease, int slot)
{
    int64_t bytes = lease->request.size_kind != SIZE_AUTOMATIC
                        ? lease->shares[slot].bytes
                        : lease_shown_card(ledger, lease, slot).ceiling_bytes;
    return min(ledger->settings.margin_bytes, bytes / 4);
}

static int64_t needed_bytes(const struct draw *draw, const struct card *card)
{
    const struct memory_use *use = &draw->use;
    return use->used_bytes + use->more_bytes + draw->unseen_bytes +
           (use->more_context ? card->traits.context_bytes : 0);
}

/* What the job's other processes leave to this one, with the job's growth if that is needed. */
static int64_t max_draw_bytes(const struct ledger *ledger, const struct lease *lease,
                              const struct draw *draw, int slot, struct reason *obstacle)
{
    const struct share *share = &lease->shares[slot];
    int64_t others_bytes = share->taken_bytes - draw->drawn_bytes;
    if (others_bytes + needed_bytes(draw, share->card) <= share->bytes)
        return share->bytes - others_bytes;
    return growth_limit_bytes(ledger, lease, slot, obstacle) - others_bytes;
}

/* Draws what the process needs, and its margin as far as the lease reaches. */
void draw_update(struct ledger *ledger, struct lease *lease, struct draw *draw, int slot)
{
    const struct share *share = &lease->shares[slot];
    int64_t needed = needed_bytes(draw, share->card);
    int64_t with_margin = needed ? needed + margin_bytes(ledger, lease, slot) : 0;
    struct reason obstacle;

    /* The process may use up to `high_bytes` without calling, so that much stays drawn. */
    int64_t allowed =
        needed + max(0, draw->high_bytes - draw->use.used_bytes - draw->use.more_bytes);
    draw->drawn_bytes = max(min(allowed, max(needed, draw->drawn_bytes)),
                            min(with_margin, max_draw_bytes(ledger, lease, draw, slot, &obstacle)));
    draw->unknown = false;
    draw->most_drawn_bytes = max(draw->most_drawn_bytes, draw->drawn_bytes);
    books_update(ledger, lease);
    note_allowance(ledger, lease, slot);
}

static void record_use(const struct card *card, struct draw *draw, const struct memory_use *use)
{
    /* Until its first call, all that NVML showed of the process counted as unseen. */
    if (!draw->reported)
        draw->unseen_bytes = 0;
    int64_t new_contexts = (int64_t)use->contexts - draw->use.contexts;
    draw->unseen_bytes = max(0, draw->unseen_bytes + new_contexts * card->traits.context_bytes);
    if (!use->contexts) {
        draw->unseen_bytes = 0;
        draw->listed = false;
    }
    draw->use = *use;
    draw->reported = true;
}

static void refuse_draw(const struct ledger *ledger, struct lease *lease, struct draw *draw,
                        struct draw_call *call)
{
    const struct share *share = &lease->shares[call->slot];
    struct reason *reason = &call->reason;
    int64_t job_bytes = share->taken_bytes - draw->drawn_bytes + needed_bytes(draw, share->card);
    struct reason ceiling = ceiling_reason(ledger, lease, call->slot);

    if (job_bytes > ceiling.limit)
        *reason = ceiling;
    else if (draw->deadlocked)
        reason->cause = CAUSE_DEADLOCK;
    else
        call->may_pause = true;
    reason->card = share->card;
    reason->slot = call->slot;
    reason->requested = job_bytes;
    reason->limit = ceiling.limit;

    draw->use.more_bytes = 0;
    draw->use.more_context = false;
    if (!call->may_pause)
        draw->use.paused_bytes = 0;
}

static void grant_or_refuse(struct ledger *ledger, struct lease *lease, struct holder *holder,
                            struct draw_call *call)
{
    struct draw *draw = &holder->draws[call->slot];
    struct memory_use *use = &draw->use;
    bool asks = use->more_bytes || use->more_context;
    int64_t max_bytes = max_draw_bytes(ledger, lease, draw, call->slot, &call->reason);

    call->granted = !asks || needed_bytes(draw, lease->shares[call->slot].card) <= max_bytes;
    if (!call->granted)
        refuse_draw(ledger, lease, draw, call);
    shortfall_note_draw(ledger, holder, call);

    /*
     * The pause ends with the grant. A deadlock stands until the thread that paused has been told.
     */
    if (call->granted && (draw->deadlocked || (asks && use->more_bytes >= use->paused_bytes)))
        use->paused_bytes = 0;
    draw->deadlocked &= call->granted && call->use.paused_bytes > use->more_bytes;
}

/*
 * What the other processes would have drawn with full margins. Margins are cut at the end of the
 * lease, so their real draws would make the free memory that a job sees depend on its estimate.
 */
static int64_t others_at_ceiling(const struct holder *holder, const struct draw_call *call,
                                 int64_t margin)
{
    const struct share *share = &holder->lease->shares[call->slot];
    int64_t bytes = call->others_bytes;
    const struct holder *other;
    DL_FOREACH (holder->lease->holders, other) {
        const struct draw *draw = &other->draws[call->slot];
        int64_t needed = needed_bytes(draw, share->card);
        if (other != holder && needed)
            bytes += max(0, needed + margin - draw->drawn_bytes);
    }
    return bytes;
}

static void decide_draw(struct ledger *ledger, struct lease *lease, struct holder *holder,
                        struct draw_call *call)
{
    struct share *share = &lease->shares[call->slot];
    struct draw *draw = &holder->draws[call->slot];
    const struct memory_use *use = &draw->use;

    grant_or_refuse(ledger, lease, holder, call);
    int64_t needed = needed_bytes(draw, share->card);
    int64_t expected_bytes = use->used_bytes + use->more_bytes;
    int64_t margin = margin_bytes(ledger, lease, call->slot);

    int64_t others_used = share->used_bytes - draw->in_use_bytes;
    share->peak_bytes = max(share->peak_bytes, others_used + use->peak_bytes + draw->unseen_bytes);
    draw->in_use_bytes = expected_bytes + draw->unseen_bytes;
    draw->extra_margin_bytes =
        call->starved && call->granted ? needed - use->used_bytes - draw->unseen_bytes + margin : 0;
    draw->high_bytes = 0;
    draw_update(ledger, lease, draw, call->slot);
    assert(draw->drawn_bytes >= needed);
    if (use->more_bytes || use->more_context)
        assert(share->taken_bytes <= max(share->bytes, lease->request.max_bytes));
    share->peak_demand_bytes =
        max(share->peak_demand_bytes, share->taken_bytes - draw->drawn_bytes + needed);

    /* Without another call, the process may use a quarter of its margin, or at the ceiling all. */
    call->shown = lease_shown_card(ledger, lease, call->slot);
    int64_t slack = draw->drawn_bytes - needed;
    bool at_ceiling = share->taken_bytes >= call->shown.ceiling_bytes;
    draw->high_bytes = expected_bytes + (at_ceiling ? slack : min(slack, margin / 4));
    draw->low_bytes = max(0, expected_bytes - margin / 2);

    call->low_bytes = draw->low_bytes;
    call->high_bytes = draw->high_bytes;
    call->lease_bytes = share->bytes;
    call->others_bytes = share->taken_bytes - draw->drawn_bytes;
    call->unseen_bytes = draw->unseen_bytes;
    call->context_bytes = share->card->traits.context_bytes;
    call->others_at_ceiling_bytes = others_at_ceiling(holder, call, margin);
}

bool ledger_draw(struct ledger *ledger, struct lease *lease, struct holder *holder,
                 struct draw_call *call)
{
    struct card *card = lease->shares[call->slot].card;
    struct draw *draw = &holder->draws[call->slot];
    assert(lease->state == STATE_GRANTED && holder->lease == lease);

    if (!card->reported_at)
        return false; /* The size of a context is not known yet. */
    if (call->stage == DRAW_NEW) {
        record_use(card, draw, &call->use);
        draw->heard_ms = ledger->now_ms;
        call->waiting_at = draw->changed_at = next_serial(ledger);
        call->stage = DRAW_MEASURING;
        draw->wants_measure = call->measure || call->starved;
        if (draw->wants_measure)
            card->sample_wanted_at = call->waiting_at;
    }
    if (call->stage == DRAW_MEASURING) {
        if (draw->wants_measure && card->reported_at < call->waiting_at)
            return false;
        draw->wants_measure = false;
        int64_t before_bytes = draw->drawn_bytes + draw->extra_margin_bytes;
        decide_draw(ledger, lease, holder, call);
        call->waiting_at = draw->changed_at = next_serial(ledger);
        call->stage = DRAW_FREEING_ESCROW;
        if (draw->drawn_bytes + draw->extra_margin_bytes <= before_bytes && !call->use.more_bytes &&
            !call->use.more_context)
            return true;
    }
    return escrow_has_made_way(card, call->waiting_at);
}
