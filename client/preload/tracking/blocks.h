/*
 * A block is anything that a program allocates and later frees by its address or handle. The table
 * of blocks has what each costs, and which context frees it when that is destroyed.
 */
#pragma once

#include "target.h"

enum block_kind {
    BLOCK_PLAIN,
    BLOCK_MANAGED,
    BLOCK_POOLED,  /* costs nothing itself, since its pool is charged */
    BLOCK_IN_SLAB, /* likewise, and is not even recorded: see slabs.h */
    BLOCK_OPENED,  /* another process's, by a classic IPC handle */
    BLOCK_OPAQUE,  /* has a size, and no address: an array, or a context's limit */
};

/* Addresses and handles are numbered apart, so the same key can be in both. */
enum block_space {
    SPACE_ADDRESSES,
    SPACE_HANDLES,
};

struct block {
    uint64_t key;
    int64_t bytes;
    uint32_t owner; /* the number of its context, or of its pool */
    uint16_t extra_opens;
    uint8_t kind;
    uint8_t position; /* of its card, in the job */
};

/* These need the lock. */

struct block *block_find(enum block_space space, uint64_t key);

/* What block_add() would charge: nothing, for a small block in a page that is charged already. */
int64_t block_cost(const struct block *block);

/* If the host has no memory the block is not recorded, and the broker finds it in NVML. */
void block_add(const struct block *block);

void blocks_drop_context(const struct account *account, uint32_t owner);

/*
 * Call these around the driver's free, without the lock. The key is removed first, since the driver
 * may give it to another thread as soon as it is free. The memory is credited only afterwards.
 */
struct block block_free_begin(enum block_space space, uint64_t key);
CUresult block_free_end(const struct block *block, CUresult result);
