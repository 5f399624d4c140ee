/*
 * Whether the program has got past the last out-of-memory error that it was given on a card.
 *
 * Most such errors are routine: the program empties its cache, asks for less, or goes on with a
 * smaller batch. So the line that explains the error is kept, and printed only if the process fails
 * without overcoming it. A lazy job, such as a notebook's kernel, outlives its errors, so its line
 * is printed at once.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "client/preload/base/notice.h"
#include "proto/values/text.h"
#include "proto/wire.h"

struct account;

struct refusal {
    atomic_bool open; /* not yet overcome, so every allocation must be noted. Needs no lock */
    PB(RefusalState) state;
    int64_t bytes_to_overcome; /* that the program has yet to allocate */
    struct text line;          /* empty if there is nothing left to print */
    int64_t begun_ms;
    enum topic topic;
    bool reported;
};

bool refusals_are_printed_at_once(void);

/* The rest need the lock. */

/* The program is about to be refused `bytes`. `line` may be empty. */
void refusal_begin(struct account *account, int64_t bytes, enum topic topic, const char *line);

/* The program seems to raise an out-of-memory error itself, from the size that it was shown. */
void refusal_note_program_error(struct account *account, int64_t card_bytes);

/* The program is not expected to retry the call that was refused. */
void refusal_note_final(struct account *account);

/* A call has allocated `bytes`, from new memory or not. */
void refusal_note_allocation(struct account *account, int64_t bytes);

void refusal_report_at_exit(struct account *account);
