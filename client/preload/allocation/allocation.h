/*
 * A claim is a piece of the lease, set aside for one driver call that is about to take memory:
 *
 *     if (!claim_open(&claim))
 *         return CUDA_ERROR_OUT_OF_MEMORY;
 *     CUresult result = CLAIMED(&claim, DRIVER(...));
 *     books_lock();
 *     ...add to the account what the call took, and if it succeeded, refusal_note_allocation()...
 *     claim_close(&claim);
 *     books_unlock();
 */
#pragma once

#include "client/preload/account/account.h"
#include "client/preload/driver/calls.h"

/* Whether a caching allocator could have made the call: see caching.h. */
enum cacheable {
    NOT_CACHEABLE,
    CACHEABLE_BLOCK,
    CACHEABLE_PIECE, /* one of several that are mapped side by side */
};

struct claim {
    struct account *account;
    int64_t bytes;      /* what the call is expected to take: 0 if it should reuse what is there */
    int64_t most_bytes; /* what it takes if it can reuse nothing, when that is more */
    CUstream stream;    /* if not null, waiting for it may leave more to trim */
    bool context;       /* the call makes one */
    enum cacheable cacheable;

    /* The claim's own. */
    bool retry, starved, announced;
    unsigned interrupt_mark; /* once it is announced */
    int64_t starved_since_ms;
};

/*
 * False when it would go past the lease even with the pools trimmed. In a job that
 * may grow, it first waits for room.
 */
bool claim_open(struct claim *claim);

/* Whether to make the call again. After a driver's out-of-memory it draws more, or pauses. */
bool claim_again(struct claim *claim, CUresult result);

#define CLAIMED(claim, call)                  \
    ({                                        \
        CUresult outcome_;                    \
        do                                    \
            outcome_ = (call);                \
        while (claim_again(claim, outcome_)); \
        outcome_;                             \
    })

/*
 * With the lock, when the call turned out to take `bytes`. False if the lease has no room for that:
 * close the claim, undo the call, and open it again, now for the true size.
 */
bool claim_stretch(struct claim *claim, int64_t bytes);

/* With the lock. */
void claim_close(struct claim *claim);
void claim_close_context(struct claim *claim, bool made);
