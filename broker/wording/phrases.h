/* The pieces that the broker's messages are made of. Each appends to `words`. */
#pragma once

#include "broker/broker.h"
#include "proto/values/text.h"

/* Longer lists are cut short; `gpubroker why` has all of them. */
enum {
    MAX_NAMED = 3
};

#define SIZE(bytes) format_size(bytes).text
#define SIZE_UP(bytes) format_size_up(bytes).text
#define PLURAL(count) ((count) == 1 ? "" : "s")
#define append(words, ...) APPEND_TEXT((words)->text, __VA_ARGS__)

void append_user(struct text *words, const struct broker *broker, uint32_t uid);

/* "3 GiB is held outside the broker by alice (pid 4242)". */
void append_outsiders(struct text *words, const struct broker *broker, const struct card *card);

/* "; bob holds 20 GiB (lease 7)", for the other leases on the card, if there are any. */
void append_other_leases(struct text *words, const struct broker *broker, const struct lease *lease,
                         const struct card *card);
