/* One out-of-memory failure: the figures in its message, and its cause. */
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
    /* Some messages print these instead, and the figures above are derived from them. */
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

/* The framework or program that printed a message. */
struct source {
    const char *name;
    const char *advice;      /* about its own settings, shown for any cause; may be NULL */
    const char *cap_advice;  /* how to lift its memory limit; may be NULL */
    bool repeats_cuda_error; /* CUDA's own error, before or after, is the same failure */
    bool is_weak; /* often only a warning, so shown only if the log has no other failure */
    bool limit_is_free_memory; /* its limit is what was free at its start, and not a setting */
    bool fails_at_start;       /* so the job holds no memory yet */
    bool lease_cannot_help;    /* only its own settings can */
    int default_limit_percent; /* of the card; 0 if it does not limit itself */
};

struct oom {
    const struct source *source;
    int64_t bytes[FIGURE_COUNT]; /* UNKNOWN, or small enough that sums cannot overflow */
    enum oom_cause cause;
    bool leased;         /* the job ran under the broker, so TOTAL is its lease */
    uint64_t copies;     /* how many times the log has it */
    uint64_t start, end; /* offsets in the cleaned text; `end` is that of the last copy */
};

static inline bool has_figure(const struct oom *oom, enum figure figure)
{
    return oom->bytes[figure] != UNKNOWN;
}
