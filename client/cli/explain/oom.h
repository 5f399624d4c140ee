/* One out-of-memory failure: what its message says, and what follows from that. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define UNKNOWN INT64_C(-1)

enum figure {
    NO_FIGURE, /* a number that says nothing about memory */
    REQUESTED,
    TOTAL,
    FREE,
    ALLOCATED,
    POOL,         /* all that the framework holds, allocated or not */
    THIS_PROCESS, /* as nvidia-smi shows it */
    LIMIT,
    NEEDED,
    /* The rest are printed in place of one above, and turned into it. */
    POOL_UNUSED,
    POOL_WITH_REQUEST,
    CARD_USED,
    FREE_IN_GIB,
    LISTED_PROCESS,
    ELEMENTS,
    ELEMENT_SIZE,
    FIGURE_COUNT,
};

enum oom_cause {
    OOM_UNKNOWN,
    OOM_TOO_BIG,
    OOM_NEIGHBOUR,
    OOM_FRAGMENTATION,
    OOM_CAPPED,
    OOM_HOST,
};

/* Who printed a message, and what holds for all that it prints. */
struct form {
    const char *name;
    const char *advice;  /* its own settings, whatever the cause; may be NULL */
    const char *uncap;   /* how to lift its cap; may be NULL */
    bool names_cuda;     /* it repeats CUDA's bare error before or after its own */
    bool passing;        /* as often a remark as a failure, so it counts only when alone */
    bool limit_is_card;  /* its limit is whatever it found free, and not a choice */
    bool at_start;       /* the job holds nothing yet */
    bool needs_no_lease; /* only its own settings can help */
    int default_percent; /* of the card, to which it limits itself; 0 if it does not */
};

struct oom {
    const struct form *form;
    int64_t bytes[FIGURE_COUNT]; /* UNKNOWN, or small enough to add up */
    enum oom_cause cause;
    bool leased; /* the job ran under the broker, so TOTAL is its lease */
    uint64_t copies;
    uint64_t start, end; /* of its message, or of its last copy, in the clean text */
};

static inline bool has(const struct oom *oom, enum figure figure)
{
    return oom->bytes[figure] != UNKNOWN;
}
