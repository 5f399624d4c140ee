/*
 * Charging for a range of addresses by the pages that it lies in. The driver packs small blocks
 * into shared pages, and each page is charged once.
 *
 * These need the lock.
 */
#pragma once

#include "account.h"

/* What charging the range would add: nothing, for a small one in a page that is charged already. */
int64_t pages_cost(const struct account *account, enum use use, uint64_t address, int64_t bytes);

/* Adds the range to the account, or with a `change` of -1 takes it out. */
void pages_charge(struct account *account, enum use use, uint64_t address, int64_t bytes,
                  int change);
