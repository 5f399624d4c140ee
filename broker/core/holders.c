/* The processes of a lease: how they come, and what follows when they go. */
#include <stdlib.h>

#include "internal.h"

struct holder *lease_holder(const struct lease *lease, uint32_t pid)
{
    struct holder *holder;
    DL_SEARCH_SCALAR(lease->holders, holder, process.pid, pid);
    return holder;
}

struct holder *ledger_adopt(struct ledger *ledger, struct lease *lease, struct process process,
                            bool supervisor)
{
    struct holder *holder =
        calloc(1, sizeof(*holder) + (size_t)lease->request.count * sizeof(struct draw));
    if (!holder)
        return NULL;
    holder->process = process;
    holder->supervisor = supervisor;
    holder->lease = lease;
    DL_APPEND(lease->holders, holder);
    DL_APPEND2(ledger->holders_by_pid[process.pid % PID_BUCKETS], holder, prev_alike, next_alike);
    lease->user->processes++;
    mark_changed(ledger, lease, CHANGED_RECORD);
    return holder;
}

static void holder_free(struct ledger *ledger, struct holder *holder)
{
    shortfall_keep(holder);
    DL_DELETE(holder->lease->holders, holder);
    DL_DELETE2(ledger->holders_by_pid[holder->process.pid % PID_BUCKETS], holder, prev_alike,
               next_alike);
    holder->lease->user->processes--;
    free(holder);
}

void holders_free(struct ledger *ledger, struct lease *lease)
{
    struct holder *holder;
    struct holder *next;
    DL_FOREACH_SAFE (lease->holders, holder, next)
        holder_free(ledger, holder);
}

struct holder *ledger_readopt(struct ledger *ledger, struct lease *lease, const struct holder *old)
{
    struct holder *holder = ledger_adopt(ledger, lease, old->process, old->supervisor);
    if (holder && lease->state == STATE_GRANTED)
        holder->room_bytes = old->room_bytes;
    return holder;
}

struct holder *ledger_join(struct ledger *ledger, struct lease *lease, struct process process)
{
    struct holder *holder = lease_holder(lease, process.pid);
    return holder ? holder : ledger_adopt(ledger, lease, process, false);
}

struct lease *ledger_find_slurm_job(const struct ledger *ledger, const struct request *request)
{
    for (struct lease *lease = ledger->by_id; lease; lease = lease->hh.next) {
        if (lease->request.slurm_job_id != request->slurm_job_id ||
            lease->request.uid != request->uid)
            continue;
        /* With no step left, it is what remains of the job's last run before it was requeued. */
        const struct holder *holder;
        DL_SEARCH_SCALAR(lease->holders, holder, supervisor, true);
        if (holder)
            return lease;
    }
    return NULL;
}

void ledger_note_success(struct lease *lease, uint32_t pid)
{
    const struct holder *holder = lease_holder(lease, pid);
    lease->succeeded |= holder && holder->supervisor;
}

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
