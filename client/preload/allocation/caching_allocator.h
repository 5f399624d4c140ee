/*
 * Telling a caching allocator from a program that dies of its first refusal.
 *
 * The first empties its cache when it is refused, and asks again: so it is refused, and pauses only
 * on the retry. It is told by the library that made the call, not by what the process has loaded,
 * because NCCL and cuBLAS run beside PyTorch's allocator and do not ask twice.
 */
#pragma once

#include "allocation.h"

/* With the lock, as a claim opens: whether it repeats the one that this thread was last refused. */
bool caching_is_retry(const struct claim *claim);

/* Without the lock, since it takes the loader's: whether a refusal would be followed by a retry. */
bool caching_would_retry(void);

/* With the lock. It is the caller that caching_would_retry() last found who is refused. */
void caching_note_refusal(const struct claim *claim);

/* Pieces have been mapped, so the allocation that they make up has got past its refusal. */
void caching_note_mapping(void);
