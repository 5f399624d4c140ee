/*
 * What has come of the last out-of-memory error that the program was given on a card.
 *
 * Most are routine: the program empties its cache, asks for less, or goes on with a smaller batch.
 * So the line that explains one is kept, and printed only if the process fails without getting past
 * it. A lazy job, such as a notebook's kernel, outlives its errors and is told at once.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "client/preload/base/notice.h"
#include "proto/values/problem.h"
#include "proto/wire.h"

struct account;

struct refusal {
    atomic_bool open; /* until it is got past, every allocation is to be noted. Needs no lock */
    PB(RefusalState) state;
    int64_t awaited_bytes; /* what more the program must allocate to have got past it */
    struct problem line;   /* or empty, if there is nothing left to say */
    int64_t begun_ms;
    enum topic topic;
    bool reported;
};

bool refusals_are_told_at_once(void);

/* The rest need the lock. */

/* The program is about to be refused `bytes`. `line` may be empty. */
void refusal_begin(struct account *account, int64_t bytes, enum topic topic,
                   const struct problem *line);

/* The program seems to be raising an error of its own about a card of that size. */
void refusal_note_own_error(struct account *account, int64_t card_bytes);

/* No retry is on its way. */
void refusal_note_final(struct account *account);

/* A call has allocated `bytes`, from new memory or not. */
void refusal_note_allocation(struct account *account, int64_t bytes);

void refusal_report_at_exit(struct account *account);
