/* Assembles the phrases found in a log into failures, and merges the copies of each. */
#pragma once

#include <stddef.h>

#include "phrases.h"

enum {
    MAX_FAILURES = 50,
    MAX_LISTED_PROCESSES = 128,
};

/* Starts zeroed. */
struct findings {
    struct oom failures[MAX_FAILURES]; /* the newest */
    size_t count;
    uint64_t omitted_count;

    /* The state of the assembly. An oom with no source is empty. */
    struct oom current; /* the failure being read */
    struct oom broker;  /* the latest failure that the preload library reported */
    struct oom weak;    /* the best failure from a weak source */
    int64_t listed_bytes[MAX_LISTED_PROCESSES];
    size_t listed_count;
    uint64_t opener_end, latest_end, pinned_until; /* offsets in the cleaned text */
    bool broker_is_merged; /* into a framework's report of the same failure */
};

/* Phrases must be added in the order of their `start`. */
void findings_add(struct findings *findings, const struct phrase *phrase, const struct match *match,
                  uint64_t start, uint64_t end);

void findings_finish(struct findings *findings);
