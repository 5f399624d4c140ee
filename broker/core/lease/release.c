/* What follows when a process leaves a lease, or the lease is taken back. */
#include "lease.h"

static void forget(struct ledger *ledger, struct lease *lease, struct holder *holder)
{
    mark_changed(ledger, lease,
                 holder->supervisor ? CHANGED_RECORD | CHANGED_VIEW : CHANGED_RECORD);
    holder_free(ledger, holder);
}

static void leave(struct ledger *ledger, struct lease *lease, struct holder *holder,
                  enum outcome outcome)
{
    /* Several steps of a Slurm job can wait for one lease. */
    if (lease_is_waiting(lease) && holder && lease->holders->next) {
        forget(ledger, lease, holder);
        return;
    }
    if (lease_is_waiting(lease)) {
        lease->reason = (struct reason){0};
        lease_end(ledger, lease, OUTCOME_CANCELLED);
        return;
    }
    bool last = !lease->holders->next;
    if (lease->request.kind == KIND_BUFFER && last) {
        lease_end(ledger, lease, outcome);
        return;
    }
    if (lease->request.kind == KIND_BUFFER) {
        int64_t room_bytes = holder->room_bytes;
        int64_t all_room_bytes = lease->shares[0].room_bytes;
        pass_on_room(ledger, lease, holder);
        if (lease->shares[0].room_bytes == all_room_bytes)
            books_expect_return(ledger, &lease->shares[0], room_bytes);
        lease->shares[0].room_bytes = all_room_bytes - room_bytes;
    }
    FOR_EACH_SLOT (slot, lease) {
        struct share *share = &lease->shares[slot];
        int64_t bytes = holder->draws[slot].drawn_bytes;
        if (last)
            bytes += lease->request.unheld ? share->bytes : share->stray_bytes;
        books_expect_return(ledger, share, bytes);
        if (last)
            share->stray_bytes = 0;
    }
    forget(ledger, lease, holder);
    books_update(ledger, lease);
    if (last)
        lease_close(ledger, lease, outcome);
}

static bool in_use(const struct lease *lease)
{
    const struct lease *child;
    DL_FOREACH2 (lease->children, child, next_sibling)
        if (child->state == STATE_GRANTED)
            return true;
    return lease->holders;
}

bool ledger_release(struct ledger *ledger, struct lease *lease, uint32_t pid, uint32_t uid,
                    bool force)
{
    struct holder *holder = lease_holder(lease, pid);
    if (holder || lease_is_waiting(lease))
        leave(ledger, lease, holder, OUTCOME_RELEASED);
    else if (lease->state != STATE_GRANTED)
        return true;
    else if (!in_use(lease))
        lease_close(ledger, lease, OUTCOME_RELEASED);
    else if (force)
        lease_stop(ledger, lease, OUTCOME_STOPPED,
                   &(struct reason){.cause = CAUSE_FORCED, .id = uid});
    else
        return false;
    return true;
}

static struct holder *first_holding(const struct ledger *ledger, uint32_t pid)
{
    struct holder *holder;
    FOR_EACH_HOLDING (holder, ledger, pid)
        return holder;
    return NULL;
}

void ledger_process_exited(struct ledger *ledger, uint32_t pid)
{
    /* Leaving one lease can end others that the process is in. */
    for (struct holder *holder; (holder = first_holding(ledger, pid));)
        leave(ledger, holder->lease, holder, OUTCOME_EXITED);
}

void ledger_revoke(struct ledger *ledger, struct lease *lease, enum cause cause)
{
    lease->reason = (struct reason){.cause = cause, .card = lease->shares[0].card};
    lease->granted_ms = 0;
    lease_end(ledger, lease, OUTCOME_FAILED);
}
