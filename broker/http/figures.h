/* A card as the page, its chart and the metrics all show it. */
#pragma once

#include "broker/core/ledger.h"

enum part {
    PART_USED,
    PART_UNUSED, /* leased, but not in use */
    PART_OUTSIDE,
    PART_FREE,
    PART_COUNT
};

extern const char *const part_names[PART_COUNT];

/* The parts of each card's bar, by the card's number. They are those of `gpubroker status`. */
void measure_cards(const struct ledger *ledger, int64_t bytes[MAX_GPUS][PART_COUNT]);

enum condition {
    CONDITION_IN_SERVICE,
    CONDITION_FAILED,
    CONDITION_DRAINED,
    CONDITION_COUNT
};

extern const char *const condition_names[CONDITION_COUNT];

enum condition condition_of(const struct card *card);

/* Those in the queue, and those whose memory the broker is taking hold of. */
int64_t count_waiting(const struct ledger *ledger);
