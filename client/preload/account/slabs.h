/*
 * The fast path for small allocations.
 *
 * A slab is a page that the driver has filled with small blocks. Only the page is charged, so it is
 * enough to count its blocks, which takes one atomic operation and no lock.
 *
 * A slab that empties stays charged until the lock is next taken, since a program that frees its
 * only small block most often allocates another.
 */
#pragma once

#include "account.h"
#include "client/preload/driver/calls.h"

/* Without the lock. If one of these is false, handle the block with the lock. */
bool slabs_in_use(void);
bool slab_try_add(uint64_t address, int64_t bytes);
bool slab_try_remove(uint64_t address);

/* Without the lock, for a block that has been added to a slab. */
struct account *slab_account(uint64_t address);

/* Without the lock, when the driver has failed to free a block that was removed from its slab. */
void slab_undo_free(uint64_t address);

/* Without the lock. If so, take it: the broker should get those pages back. */
bool many_slabs_are_empty(void);

/* The rest need the lock. */

/*
 * Adds a plain block to its slab, which it starts if the page is new. False if the block has to be
 * recorded in the table of blocks, as when its page has blocks that are.
 */
bool slab_add(const struct account *account, CUcontext context, uint32_t owner, uint64_t address,
              int64_t bytes);

/* The same as slab_try_remove(), once it is known that no recorded block has that address. */
bool slab_remove(uint64_t address);

/* A block in the table of blocks starts at `address`, so frees in that page must take the lock. */
void slab_note_foreign_block(uint64_t address);

void slabs_drop_empty(void);
void slabs_drop_context(const struct account *account, uint32_t owner);

/* Before the driver destroys a context: no more blocks are added to its slabs. */
void slabs_close_context(const struct account *account, uint32_t owner);
