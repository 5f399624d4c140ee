/*
 * Telling a caching allocator from a program that dies of its first refusal.
 *
 * A caching allocator that is refused empties its cache and asks again, so it is paused only on the
 * retry. It is recognised by the library that made the call, not by what the process has loaded,
 * because NCCL and cuBLAS run beside PyTorch's allocator and do not ask twice.
 */
#pragma once

#include "allocation.h"

/* With the lock, as an allocation begins. True if it repeats this thread's last refused one. */
bool caching_note_attempt(const struct allocation *allocation);

/*
 * Without the lock, since it takes the dynamic loader's. Remembers which library is calling, and
 * returns whether that library would retry after a refusal.
 */
bool caching_check_caller(void);

/* With the lock, when the library that caching_check_caller() last found has been refused. */
void caching_note_refusal(const struct allocation *allocation);

/* Pieces have been mapped, so the allocation that they make up has got past its refusal. */
void caching_note_mapping(void);
