/*
 * One pass over the queue, in its order: what fits is admitted, and the rest learn why not.
 *
 * A *roll call* visits every request. It brings positions and reasons up to date, and sees who has
 * become overdue, timed out or deadlocked. Every pass over a short queue is one. A long queue has
 * one only now and then, and in between a pass skips the requests that it could do nothing about.
 * So it admits just what a roll call would, at a cost that hardly grows with the queue.
 */
#include <stdlib.h>

#include "queue.h"

enum {
    SHORT_QUEUE = 64,
    ROLL_CALL_REQUESTS_PER_MS = 10, /* so 10,000 requests are called once a second */
    MOST_DRAINS = 64,               /* overdue requests that one card is kept for at a time */
};

struct pass {
    struct ledger *ledger;
    bool roll_call;
    int drains[MAX_GPUS];
    uint32_t position;
};

static bool takes_anything(const struct ledger *ledger, const struct card *card)
{
    return card->horizon_ms > ledger->now_ms;
}

/* Those that another overdue request could still change anything about. */
static card_set drainable_cards(const struct pass *pass)
{
    card_set cards = 0;
    for (int i = 0; i < pass->ledger->card_count; i++)
        if (takes_anything(pass->ledger, &pass->ledger->cards[i]) && pass->drains[i] < MOST_DRAINS)
            cards |= CARD_BIT(i);
    return cards;
}

static void keep_cards_for(struct pass *pass, const struct lease *lease, card_set among)
{
    if (!(drainable_cards(pass) & among & ledger_cards_for(pass->ledger, lease)))
        return;
    card_set candidates = drain_for(pass->ledger, lease, among);
    for (int i = 0; i < pass->ledger->card_count; i++)
        pass->drains[i] += (candidates & CARD_BIT(i)) != 0;
}

/* An overdue request that waits for its quota holds back only those that share that quota. */
static void hold_quota_for(struct ledger *ledger, const struct lease *lease,
                           const struct reason *reason)
{
    struct user *user;
    LL_FOREACH (ledger->users, user) {
        bool shares_quota = reason->cause == CAUSE_QUOTA_GROUP_MEM ? user_in_group(user, reason->id)
                                                                   : user == lease->user;
        if (shares_quota && !user->line_held_for)
            user->line_held_for = lease->id;
    }
}

/* Nothing that is leased or queued is to blame when outside use alone fills the quota. */
static bool leases_fill_quota(const struct ledger *ledger, const struct lease *lease,
                              const struct reason *reason)
{
    int64_t outside_bytes = 0;
    const struct user *user;
    LL_FOREACH (ledger->users, user)
        if (reason->cause == CAUSE_QUOTA_GROUP_MEM ? user_in_group(user, reason->id)
                                                   : user == lease->user)
            outside_bytes += user->outside_bytes;
    return reason->cause == CAUSE_QUOTA_LEASES ||
           reason->requested + outside_bytes <= reason->limit;
}

static bool fits_in_view(const struct ledger *ledger, const struct lease *lease, enum view view,
                         card_set among, struct plan *plan)
{
    struct load loads[MAX_GPUS];
    view_loads(ledger, lease, view, loads);
    return place(ledger, lease, loads, among, plan);
}

static void explain_lack_of_room(const struct ledger *ledger, const struct lease *lease,
                                 card_set among, struct reason *reason)
{
    struct plan plan;
    find_shortfall(ledger, lease, VIEW_NOW, among, reason);
    if (!reason->card) {
        /* It fits, so the cards are being kept for another. */
        fits_in_view(ledger, lease, VIEW_NOW, among, &plan);
        card_set open = cards_open_to(ledger, lease);
        *reason = (struct reason){.cause = CAUSE_DRAINING};
        FOR_EACH_SLOT (slot, lease)
            if (!(open & CARD_BIT(plan.cards[slot])))
                reason->card = &ledger->cards[plan.cards[slot]];
        reason->lease_id = reason->card ? reason->card->draining_for : 0;
    } else if (reason->card->fault[0]) {
        reason->cause = CAUSE_DRIVER;
    } else if (lease->parent) {
        reason->cause = CAUSE_PARENT;
    } else if (reason->card->outside_bytes &&
               (fits_in_view(ledger, lease, VIEW_NO_OUTSIDERS, among, &plan) ||
                !fits_in_view(ledger, lease, VIEW_NO_LEASES, among, &plan))) {
        reason->cause = CAUSE_OUTSIDE;
    } else {
        reason->cause = CAUSE_LEASED;
    }
}

/* Admits it, or says why not and, if it is overdue, keeps those behind it out of its way. */
static bool consider(struct pass *pass, struct lease *lease, struct reason *reason)
{
    struct ledger *ledger = pass->ledger;
    bool overdue = lease->place.rank.overdue;
    card_set among;
    struct load loads[MAX_GPUS];
    struct plan plan;

    if (!lease->user->groups || ledger->now_ms < lease->not_before_ms) {
        *reason = lease->reason;
        return false;
    }
    size_automatically(ledger, lease);
    enum holding holding = yields_to_paused(ledger, lease) ? HOLDING_WANTED : HOLDING_NOW;
    if (!quota_allows(ledger, lease, holding, &among, reason)) {
        if (overdue && leases_fill_quota(ledger, lease, reason))
            hold_quota_for(ledger, lease, reason);
        return false;
    }
    uint64_t held_for = room_held_for(ledger, lease);
    if (held_for) {
        *reason = (struct reason){.cause = CAUSE_DRAINING, .lease_id = held_for};
        return false;
    }
    view_loads(ledger, lease, VIEW_NOW, loads);
    if (place(ledger, lease, loads, among & cards_open_to(ledger, lease), &plan)) {
        order_cards(ledger, lease, loads, &plan);
        admit(ledger, lease, &plan);
        return true;
    }

    explain_lack_of_room(ledger, lease, among, reason);
    if (overdue && lease->parent) {
        lease->parent->held_for = lease->id;
        lease->parent->held_at = ledger->pass_at;
    } else if (overdue && reason->cause != CAUSE_DRAINING) {
        keep_cards_for(pass, lease, among);
    }
    return false;
}

/* Room only shrinks during a pass, so what this leaves out stays out. */
static struct sieve sieve_for(const struct pass *pass, const struct user *user)
{
    const struct ledger *ledger = pass->ledger;
    if (pass->roll_call)
        return (struct sieve){.room_bytes = INT64_MAX};
    if (user->line_held_for)
        return (struct sieve){0};

    struct reason tightest;
    int64_t room_bytes = 0;
    for (int i = 0; i < ledger->card_count; i++)
        if (takes_anything(ledger, &ledger->cards[i]))
            room_bytes = most(room_bytes, available_bytes(&ledger->cards[i]));
    int64_t quota_bytes = user->leases < user->limits[FIELD_LEASES].value
                              ? quota_room_bytes(ledger, user, HOLDING_NOW, &tightest)
                              : 0;
    return (struct sieve){
        .room_bytes = clamp(quota_bytes, 0, room_bytes),
        .overdue = room_bytes || drainable_cards(pass),
    };
}

static struct lease *best_head(const struct ledger *ledger)
{
    const struct place *best = NULL;
    const struct user *user;
    LL_FOREACH (ledger->users, user)
        if (user->head && (!best || order_compare(user->head, best) < 0))
            best = user->head;
    return best ? lease_at(best) : NULL;
}

/* Far back in a long queue, a few places more or less are no news. */
static void set_position(struct ledger *ledger, struct lease *lease, uint32_t position)
{
    lease->position = position;
    if (llabs((int64_t)position - lease->announced_position) <= position / SHORT_QUEUE)
        return;
    lease->announced_position = position;
    mark_changed(ledger, lease, CHANGED_VIEW);
}

static void plan_roll_call(struct ledger *ledger, const struct lease *lease)
{
    int64_t patience_ms = ledger->settings.patience_ms;
    int64_t moments_ms[] = {lease->submitted_ms + patience_ms,
                            lease->user->oldest_since_ms + patience_ms, lease->not_before_ms};
    for (size_t i = 0; i < sizeof(moments_ms) / sizeof(*moments_ms); i++)
        if (moments_ms[i] > ledger->now_ms)
            ledger->next_roll_call_ms = least(ledger->next_roll_call_ms, moments_ms[i]);
}

static void visit(struct pass *pass, struct lease *lease)
{
    struct ledger *ledger = pass->ledger;
    struct reason reason;
    if (consider(pass, lease, &reason)) {
        order_note_admission(ledger, lease);
        return;
    }
    lease_set_reason(ledger, lease, &reason);
    if (pass->roll_call) {
        set_position(ledger, lease, ++pass->position);
        DL_DELETE(ledger->queue, lease);
        DL_APPEND(ledger->queue, lease);
        plan_roll_call(ledger, lease);
    } else if (lease->newcomer) {
        set_position(ledger, lease, order_position(ledger, lease));
    }
}

static void walk(struct pass *pass)
{
    struct ledger *ledger = pass->ledger;
    ledger->pass_at = next_serial(ledger);
    for (int i = 0; i < ledger->card_count; i++)
        ledger->cards[i].horizon_ms = NEVER;
    order_refresh(ledger, pass->roll_call);

    struct user *user;
    LL_FOREACH (ledger->users, user) {
        user->line_held_for = 0;
        user->head = user->line ? line_next(user->line, NULL, sieve_for(pass, user)) : NULL;
    }
    for (struct lease *lease; (lease = best_head(ledger));) {
        struct rank rank = lease->place.rank;
        user = lease->user;
        visit(pass, lease);
        user->head = line_next(user->line, &rank, sieve_for(pass, user));
    }
}

static int64_t earliest_roll_call_ms(const struct ledger *ledger)
{
    return ledger->roll_call_ms +
           (ledger->waiting <= SHORT_QUEUE ? 0 : ledger->waiting / ROLL_CALL_REQUESTS_PER_MS);
}

int64_t queue_next_pass_ms(const struct ledger *ledger)
{
    if (ledger->queue_stale)
        return ledger->now_ms;
    return least(ledger->next_pass_ms,
                 most(ledger->next_roll_call_ms, earliest_roll_call_ms(ledger)));
}

void queue_pass(struct ledger *ledger)
{
    struct pass pass = {
        .ledger = ledger,
        .roll_call = ledger->recheck_queue || ledger->now_ms >= earliest_roll_call_ms(ledger),
    };
    if (ledger->recheck_queue)
        refuse_the_impossible(ledger);
    ledger->queue_stale = ledger->recheck_queue = false;
    ledger->next_pass_ms = NEVER;
    ledger->next_roll_call_ms = pass.roll_call ? NEVER : ledger->now_ms;

    walk(&pass);
    if (pass.roll_call)
        break_deadlocks(ledger);
    settle_newcomers(ledger);
    if (pass.roll_call) {
        end_spent_waits(ledger);
        ledger->roll_call_ms = ledger->now_ms;
    }
}
