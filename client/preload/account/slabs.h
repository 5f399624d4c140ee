/*
 * Pages that the driver has filled with small blocks. Only the page is charged, so it is enough to
 * count the blocks in it, and that takes one atomic operation and no lock.
 *
 * A slab that empties stays charged until someone next takes the lock, since a program that frees
 * its only small block most often allocates another.
 */
#pragma once

#include "account.h"
#include "client/preload/driver/calls.h"

/* Without the lock. Each is false if the block must be dealt with under it instead. */
bool slabs_in_use(void);
bool slab_count_in(uint64_t address, int64_t bytes);
bool slab_count_out(uint64_t address);

/* Without the lock, for a block that is counted in. */
struct account *slab_account(uint64_t address);

/* Without the lock, when the driver has failed to free a block that was counted out. */
void slab_undo_free(uint64_t address);

/* Without the lock. If so, take it: the broker should get those pages back. */
bool many_slabs_are_empty(void);

/* The rest need the lock. */

/* False if it has to be recorded on its own, as when its page has other blocks. */
bool slab_add(const struct account *account, CUcontext context, uint32_t owner, uint64_t address,
              int64_t bytes);

/* The same as slab_count_out(), once it is known that no recorded block has that address. */
bool slab_remove(uint64_t address);

/* A block that is recorded on its own starts here. */
void slab_note_stranger(uint64_t address);

void slabs_drop_empty(void);
void slabs_drop_context(const struct account *account, uint32_t owner);

/* Before the driver destroys a context: no more blocks are counted into its slabs. */
void slabs_close_context(const struct account *account, uint32_t owner);
