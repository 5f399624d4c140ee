/* Finds a failure's cause from its figures, by the rules in docs/explain.md. */
#pragma once

#include "oom.h"

/* Derives the figures that were not printed, and the cause unless the message named it. */
void diagnose_oom(struct oom *oom);

/* Where the card's memory was. A field is UNKNOWN if the message lacks the figures. */
struct breakdown {
    int64_t overhead_bytes; /* the job's, outside its pool: measured, or else a typical size */
    int64_t others_bytes;   /* other programs' */
};

struct breakdown break_down_memory(const struct oom *oom);

/* What the job held: its pool, or what it had allocated if no pool is printed, or UNKNOWN. */
int64_t held_bytes(const struct oom *oom);
