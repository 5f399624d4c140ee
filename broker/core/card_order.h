/* Which of a lease's cards is its device 0, which its device 1, and so on. */
#pragma once

#include "model.h"

/*
 * Whether the request's list of cards is an order to keep. One that rises, and has more cards than
 * are wanted, only says which are allowed.
 */
bool list_fixes_order(const struct ledger *ledger, const struct request *request);

struct load;
struct plan;

/* Puts the plan's cards in the job's order, unless a size would then not fit its card. */
void order_cards(const struct ledger *ledger, const struct lease *lease, const struct load *loads,
                 struct plan *plan);
