/* What the core's files ask of each other. */
#pragma once

#include <utlist.h>

#include "ledger.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name. */
#define FOR_EACH_SLOT(slot, lease) for (int slot = 0; (slot) < (lease)->request.count; (slot)++)

#define FOR_EACH_IN_TRANSIT(lease, ledger) DL_FOREACH2 ((ledger)->in_transit, lease, next_unsteady)

/* Each of a process's places in a lease, oldest first. */
#define FOR_EACH_HOLDING(holder, ledger, its_pid)                                       \
    DL_FOREACH2 ((ledger)->holders_by_pid[(its_pid) % PID_BUCKETS], holder, next_alike) \
        if ((holder)->process.pid == (its_pid))

/* Differences below this are the driver's own bookkeeping. */
#define NOISE_BYTES (16 * MIB)

/* Memory that has not come back from an ended lease by then is counted as outside use. */
#define RETURN_MS (10 * SECOND_MS)

static inline uint64_t next_serial(struct ledger *ledger)
{
    return ++ledger->serial;
}

static inline int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    return least(most(value, low), high);
}

static inline int64_t round_up(int64_t bytes, int64_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static inline bool is_overdue(const struct ledger *ledger, const struct lease *lease)
{
    return lease->request.slurm_job_id ||
           ledger->now_ms - lease->submitted_ms >= ledger->settings.patience_ms;
}

static inline struct lease *lease_at(const struct place *place)
{
    return (struct lease *)((const char *)place - offsetof(struct lease, place));
}

/* The overdue request for which the room in this one's parent, or else in its quota, is kept. */
static inline uint64_t room_held_for(const struct ledger *ledger, const struct lease *lease)
{
    if (!lease->parent)
        return lease->user->line_held_for;
    return lease->parent->held_at == ledger->pass_at ? lease->parent->held_for : 0;
}

/* This much outside use, such as a display server's, does not stop a card from being whole. */
static inline int64_t tolerated_bytes(const struct card *card)
{
    return most(card->spec.headroom_bytes, NOISE_BYTES);
}

static inline uint32_t requester(const struct lease *lease)
{
    return lease->holders ? lease->holders->process.pid : 0;
}

/* The share of the lease that this one is taken out of. */
static inline struct share *parent_share(const struct lease *lease, int slot)
{
    return &lease->parent->shares[lease_slot_on(lease->parent, lease->shares[slot].card)];
}

/* What is taken out of a lease on a drained card is part of that lease, which goes on. */
static inline bool card_is_closed_to(const struct card *card, const struct lease *lease)
{
    return card->fault[0] && !(lease->parent && card->health == HEALTH_OK);
}

/* ledger.c */
void mark_changed(struct ledger *ledger, struct lease *lease, unsigned changes);

/* lease.c: the states of a lease */
struct lease *lease_create(struct ledger *ledger, uint64_t id, const struct request *request);
void lease_free(struct ledger *ledger, struct lease *lease);
void lease_move(struct ledger *ledger, struct lease *lease, enum state state);
void lease_set_reason(struct ledger *ledger, struct lease *lease, const struct reason *reason);
void lease_grant(struct ledger *ledger, struct lease *lease);
void lease_requeue(struct ledger *ledger, struct lease *lease);
void lease_end(struct ledger *ledger, struct lease *lease, enum outcome outcome);
void lease_close(struct ledger *ledger, struct lease *lease, enum outcome outcome);
void lease_finish_if_returned(struct ledger *ledger, struct lease *lease);
void lease_stop(struct ledger *ledger, struct lease *lease, enum outcome outcome,
                const struct reason *reason);
void lease_expire_if_due(struct ledger *ledger, struct lease *lease);
int64_t lease_expiry_ms(const struct lease *lease);
void lease_plan_expiry(struct ledger *ledger, const struct lease *lease);

/* books.c: the sums over leases */
void books_update(struct ledger *ledger, struct lease *lease);
void books_expect_return(struct ledger *ledger, struct share *share, int64_t bytes);
void books_checkpoint(struct ledger *ledger, struct lease *lease);

/* buffers.c: the processes that map a buffer, and the room for their contexts */
struct lease *other_buffer_on(const struct ledger *ledger, const struct lease *lease, uint32_t pid,
                              const struct card *card);
bool requester_holds_buffer(const struct ledger *ledger, const struct lease *lease);
int64_t context_credit(const struct card *card, uint32_t pid, int64_t room_bytes);
void give_context_room(struct lease *lease, struct holder *holder, int64_t room_bytes);
void pass_on_room(struct ledger *ledger, struct lease *lease, struct holder *holder);

/* quota.c */

/* What counts against a quota. */
enum holding {
    HOLDING_NOTHING,
    HOLDING_PINNED, /* only what would stay if all who are not stuck had left */
    HOLDING_NOW,
    HOLDING_WANTED, /* and what paused jobs wait for */
};

void quota_resolve(const struct ledger *ledger, struct user *user);
int64_t quota_room_bytes(const struct ledger *ledger, const struct user *user, enum holding holding,
                         struct reason *tightest);

/* estimate.c */
bool estimates_attach(struct ledger *ledger, struct lease *lease);
void estimates_detach(struct ledger *ledger, struct lease *lease);
void estimates_free_unused(struct ledger *ledger);
void estimates_learn(struct ledger *ledger, struct lease *lease);
const struct past_run *estimate_best_run(const struct estimate *estimate);
int64_t estimate_proven_bytes(const struct estimate *estimate);

/* growth.c */
struct reason ceiling_reason(const struct ledger *ledger, const struct lease *lease, int slot);
int64_t card_room_to_grow(const struct ledger *ledger, const struct lease *lease, int slot,
                          struct reason *reason);
int64_t quota_room_to_grow(const struct ledger *ledger, const struct lease *lease,
                           struct reason *reason);
int64_t growth_limit_bytes(const struct ledger *ledger, const struct lease *lease, int slot,
                           struct reason *reason);
void note_allowance(const struct ledger *ledger, struct lease *lease, int slot);
bool yields_to_paused(const struct ledger *ledger, const struct lease *lease);
void forget_silent_pauses(struct ledger *ledger, struct lease *lease);
int64_t pause_lapse_ms(const struct lease *lease);

/* shortfall.c */
void shortfall_note_draw(struct ledger *ledger, struct holder *holder,
                         const struct draw_call *call);
void shortfall_note_buffer(struct ledger *ledger, const struct lease *buffer);
void shortfall_keep(const struct holder *leaving);

/* deadlock.c */
void break_deadlocks(struct ledger *ledger);

/* fairshare.c */
void fairshare_accrue(const struct ledger *ledger, struct user *user);
void fairshare_note_lease(struct ledger *ledger, int64_t held_ms);
double fairshare_standing(const struct ledger *ledger, struct user *user);

/* admission.c */
void refuse_the_impossible(struct ledger *ledger);
void requeue_the_unmade(struct ledger *ledger);
bool quota_allows(const struct ledger *ledger, const struct lease *lease, enum holding holding,
                  card_set *cards, struct reason *reason);

/* placement.c */

/* How full a card is, or would be. */
struct load {
    int64_t capacity_bytes, taken_bytes;
    int leases, sole_leases;
    bool closed; /* it takes nothing now */
    bool absent; /* the parent has no part of it */
};

enum view {
    VIEW_NOW = 0,
    VIEW_NO_LEASES = 1 << 0,
    VIEW_NO_OUTSIDERS = 1 << 1,
    VIEW_EMPTY = VIEW_NO_LEASES | VIEW_NO_OUTSIDERS,
};

struct plan {
    int cards[MAX_LEASE_GPUS];
};

void view_loads(const struct ledger *ledger, const struct lease *lease, enum view view,
                struct load *loads);
bool place(const struct ledger *ledger, const struct lease *lease, const struct load *loads,
           card_set among, struct plan *plan);
card_set cards_that_fit(const struct ledger *ledger, const struct lease *lease,
                        const struct load *loads, card_set among);
void find_shortfall(const struct ledger *ledger, const struct lease *lease, enum view view,
                    card_set among, struct reason *reason);
void admit(struct ledger *ledger, struct lease *lease, const struct plan *plan);

/* sizing.c */
int64_t quota_per_card(const struct ledger *ledger, const struct lease *lease, enum view view);
void size_automatically(struct ledger *ledger, struct lease *lease);

/* drain.c */
card_set drain_for(struct ledger *ledger, const struct lease *lease, card_set among);
card_set cards_open_to(const struct ledger *ledger, const struct lease *lease);

/* order.c */
void order_enter(struct ledger *ledger, struct lease *lease);
void order_welcome(struct ledger *ledger, struct lease *lease);
void order_leave(struct ledger *ledger, struct lease *lease);
void order_refresh(struct ledger *ledger, bool everyone);
void order_note_admission(struct ledger *ledger, const struct lease *lease);
int order_compare(const struct place *a, const struct place *b);
uint32_t order_position(const struct ledger *ledger, const struct lease *lease);

/* queue.c */
void queue_pass(struct ledger *ledger);
int64_t queue_next_pass_ms(const struct ledger *ledger);

/* waiting.c */
void settle_newcomers(struct ledger *ledger);
void end_spent_waits(struct ledger *ledger);

/* holders.c */
void holders_free(struct ledger *ledger, struct lease *lease);

/* draw.c */
void draw_settle(struct ledger *ledger, struct lease *lease, struct draw *draw, int slot);

/* hold.c */
bool hold_is_in_surplus(const struct card *card);
bool hold_covers_leases(const struct card *card);
bool hold_has_let_go(const struct card *card, uint64_t since_at);
void grant_the_prepared(struct ledger *ledger);

/* health.c */
bool health_allows_holding(const struct card *card);
void health_update(struct ledger *ledger, struct card *card);
int64_t health_hang_ms(const struct ledger *ledger, const struct card *card);
void health_take_report(struct ledger *ledger, struct card *card, const struct report *report);
void health_add_to_order(struct card *card, struct order *order);
void health_review(struct ledger *ledger);

/* idle.c */
void idle_note_work(struct ledger *ledger, struct lease *lease);
void idle_take_sample(struct ledger *ledger, struct card *card, const struct sample *sample);
void idle_review(struct ledger *ledger);

/* survey.c */
bool survey(struct ledger *ledger, struct card *card, const struct sample *sample);
void survey_forget_outsiders(struct ledger *ledger, struct card *card);
