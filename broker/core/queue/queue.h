/* The queue: who may wait, and who goes next. */
#pragma once

#include "broker/core/lease/lease.h"

/* admission.c */
void refuse_the_impossible(struct ledger *ledger);
void requeue_the_unmade(struct ledger *ledger);

/* pass.c */
void queue_pass(struct ledger *ledger);
int64_t queue_next_pass_ms(const struct ledger *ledger);

/* waiting.c */
void settle_newcomers(struct ledger *ledger);
void end_spent_waits(struct ledger *ledger);

/* deadlock.c */
void break_deadlocks(struct ledger *ledger);
