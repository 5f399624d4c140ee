/* The cards as this process sees them, which in a container is not as the broker does. */
#pragma once

#include "client/channel/channel.h"
#include "proto/values/text.h"

#define VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"
#define NO_MINOR UINT32_MAX

struct cards {
    struct uuid_text by_index[MAX_GPUS]; /* NVML's; empty where it does not say */
    unsigned minors[MAX_GPUS];           /* by index: the N of /dev/nvidiaN, or NO_MINOR */
    struct uuid_text allowed[MAX_GPUS];
    size_t allowed_count; /* 0 when there is no driver to ask, and nothing limits the choice */
};

/* All that NVML shows, whatever CUDA_VISIBLE_DEVICES says. */
struct cards list_cards(void);

/* Fails when CUDA_VISIBLE_DEVICES allows no card. */
bool find_cards(struct cards *cards, struct failure *failure);

/* NVML's index for the card here, or -1. */
int index_here(const struct cards *cards, const char *uuid);

bool is_allowed(const struct cards *cards, const char *uuid);

/* Whether NVML knows them all, and CUDA_VISIBLE_DEVICES is unset or has them in rising order. */
bool allowed_cards_rise(const struct cards *cards);

/* The card's index here, or the broker's if NVML does not know it. */
uint32_t local_index(const struct cards *cards, const PB(Share) *share);
