/* The card under test, as NVML shows it. The self-test itself never uses CUDA. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/contract.h"
#include "proto/values/units.h"

extern struct card {
    char uuid[UUID_TEXT_SIZE];
    unsigned index;
    int64_t total_bytes;
    bool exclusive; /* one context is all there can be */
    bool has_vmm;
    bool shared; /* others were using it at the start */
} card;

/* Of the cards that CUDA shows, takes the one with most memory free, and hides the rest. */
void card_choose(void);

/* Notes the card, its driver and its settings. */
void card_describe(void);

int64_t card_free_bytes(void);

/* Whether any process holds memory on it. */
bool card_is_in_use(void);

/* Waits until about that much is free again, and returns how long that took. */
double await_free(int64_t bytes);

enum {
    NOT_LISTED = -1,
    NOT_AVAILABLE = -2,
};

/* What NVML charges to a process, or one of those two. */
int64_t card_process_bytes(pid_t pid);

/* The same in words. */
struct unit_text describe_charge(int64_t bytes);

/* Writes the card's use and its processes to the transcript. It never fails a check. */
void card_record(void);
