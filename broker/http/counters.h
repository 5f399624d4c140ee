/* How requests have been answered since the broker started. */
#pragma once

#include "broker/core/ledger.h"
#include "broker/host/histogram.h"

enum {
    MAX_CAUSES = 64 /* The protocol's causes are numbered from 0, and only ever added to. */
};

extern const struct histogram_scale wait_scale;

struct counters {
    uint64_t granted;
    struct histogram waits; /* of granted requests */
    uint64_t ungranted[OUTCOME_FAILED + 1];
    uint64_t refusals[MAX_CAUSES]; /* by cause, without cancelled requests */
};

/* Counts what `ledger->changed` holds. */
void counters_update(struct counters *counters, const struct ledger *ledger);
