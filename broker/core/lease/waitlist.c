/*
 * The order of the queue.
 *
 * Each user has a line of their own: by priority, then what is overdue, then the least declared
 * work, then arrival. Of the lines' heads, the best is first by priority, then by fair share.
 *
 * Two rules keep anyone from starving. A request is *overdue* once it has waited `patience`, and
 * those behind it may then not delay it. It is *starving* once it has been its user's oldest for
 * `patience` and been overtaken, and then it goes ahead of everything. Only a user's oldest can
 * starve, so a thousand old requests give their owner no more claim than one.
 *
 * A job that Slurm has scheduled goes before all of these, and is overdue from the start.
 */
#include <math.h>

#include "lease.h"

static bool is_starving(const struct ledger *ledger, const struct lease *lease)
{
    const struct user *user = lease->user;
    return lease->id == user->oldest_id && user->oldest_overtaken &&
           ledger->now_ms - user->oldest_since_ms >= ledger->settings.patience_ms;
}

static double declared_work(const struct lease *lease)
{
    const struct request *request = &lease->request;
    if (!request->time_ms || request->time_from_quota || request->whole)
        return INFINITY;
    int64_t bytes = 0;
    FOR_EACH_SLOT (slot, lease)
        bytes += request->slots[slot].bytes;
    return (double)bytes * (double)request->time_ms;
}

static struct rank rank_of(const struct ledger *ledger, const struct lease *lease)
{
    return (struct rank){.by_slurm = lease->request.slurm_job_id,
                         .starving = is_starving(ledger, lease),
                         .priority = lease->request.priority,
                         .overdue = is_overdue(ledger, lease),
                         .work = declared_work(lease),
                         .id = lease->id};
}

/* It takes this much of one card and of its quota at least. With 0, every pass considers it. */
static int64_t least_room_bytes(const struct ledger *ledger, const struct lease *lease)
{
    if (lease->newcomer || lease->parent || lease->request.slurm_job_id)
        return 0;
    int64_t bytes = lease->request.whole ? INT64_MAX : 0;
    for (int i = 0; lease->request.whole && i < ledger->card_count; i++)
        bytes =
            least(bytes, leasable_bytes(&ledger->cards[i]) - tolerated_bytes(&ledger->cards[i]));
    FOR_EACH_SLOT (slot, lease)
        bytes = most(bytes, lease->request.slots[slot].bytes);
    return most(1, bytes);
}

void order_enter(struct ledger *ledger, struct lease *lease)
{
    lease->newcomer = true;
    lease->place = (struct place){.rank = rank_of(ledger, lease)};
    line_insert(&lease->user->line, &lease->place);
    DL_APPEND(ledger->queue, lease);
    DL_APPEND2(ledger->newcomers, lease, prev_unsteady, next_unsteady);
    lease->user->waiting++;
    ledger->waiting++;
}

static void leave_newcomers(struct ledger *ledger, struct lease *lease)
{
    if (lease->newcomer)
        DL_DELETE2(ledger->newcomers, lease, prev_unsteady, next_unsteady);
    lease->newcomer = false;
}

void order_leave(struct ledger *ledger, struct lease *lease)
{
    line_remove(&lease->user->line, &lease->place);
    DL_DELETE(ledger->queue, lease);
    leave_newcomers(ledger, lease);
    lease->user->waiting--;
    ledger->waiting--;
}

static void refile(const struct ledger *ledger, struct lease *lease)
{
    struct place *place = &lease->place;
    struct rank rank = rank_of(ledger, lease);
    int64_t bytes = least_room_bytes(ledger, lease);
    if (bytes == place->bytes && rank_compare(&rank, &place->rank) == 0)
        return;
    line_remove(&lease->user->line, place);
    *place = (struct place){.rank = rank, .bytes = bytes};
    line_insert(&lease->user->line, place);
}

void order_welcome(struct ledger *ledger, struct lease *lease)
{
    leave_newcomers(ledger, lease);
    refile(ledger, lease);
}

static void note_oldest(const struct ledger *ledger, struct user *user)
{
    struct lease *oldest = ledger_find(ledger, user->line->oldest_id);
    if (oldest->id != user->oldest_id) {
        struct lease *former = ledger_find(ledger, user->oldest_id);

        /* After a restart it has been the oldest for all that anyone knows. */
        user->oldest_since_ms = user->oldest_id ? ledger->now_ms : oldest->submitted_ms;
        user->oldest_id = oldest->id;
        user->oldest_overtaken = false;
        if (former && former->state == STATE_WAITING)
            refile(ledger, former);
    }
    refile(ledger, oldest);
}

void order_refresh(struct ledger *ledger, bool everyone)
{
    struct user *user;
    LL_FOREACH (ledger->users, user) {
        if (!user->line)
            continue;
        note_oldest(ledger, user);
        user->standing = fairshare_standing(ledger, user);
    }

    struct lease *lease;
    DL_FOREACH2 (ledger->newcomers, lease, next_unsteady)
        refile(ledger, lease);
    for (lease = everyone ? ledger->queue : NULL; lease; lease = lease->next) {
        if (lease->user->groups)
            size_automatically(ledger, lease);
        refile(ledger, lease);
    }
}

void order_note_admission(struct ledger *ledger, const struct lease *lease)
{
    struct user *user;
    LL_FOREACH (ledger->users, user)
        if (user->oldest_id < lease->id)
            user->oldest_overtaken = true;
    lease->user->standing = fairshare_standing(ledger, lease->user);
}

int order_compare(const struct place *a, const struct place *b)
{
    const struct user *of_a = lease_at(a)->user;
    const struct user *of_b = lease_at(b)->user;
    if (of_a == of_b)
        return rank_compare(&a->rank, &b->rank);

    LOWER_FIRST(!a->rank.by_slurm, !b->rank.by_slurm);
    LOWER_FIRST(!a->rank.starving, !b->rank.starving);
    if (a->rank.starving)
        LOWER_FIRST(of_a->oldest_since_ms, of_b->oldest_since_ms);
    LOWER_FIRST(-a->rank.priority, -b->rank.priority);
    LOWER_FIRST(of_a->standing, of_b->standing);
    LOWER_FIRST(a->rank.id, b->rank.id);
    return 0;
}

static bool is_ahead(const struct place *other, const void *place)
{
    return order_compare(other, place) < 0;
}

uint32_t order_position(const struct ledger *ledger, const struct lease *lease)
{
    uint32_t position = 1;
    const struct user *user;
    LL_FOREACH (ledger->users, user)
        position += line_count_ahead(user->line, is_ahead, &lease->place);
    return position;
}
