/* Noting that something has happened. */
#pragma once

#include "model.h"

static inline uint64_t next_serial(struct ledger *ledger)
{
    return ++ledger->serial;
}

/* `changes` are bits of `enum change`. */
void mark_changed(struct ledger *ledger, struct lease *lease, unsigned changes);
