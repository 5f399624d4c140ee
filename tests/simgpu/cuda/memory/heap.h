/* Blocks carved out of slabs. A slab goes only when its last block does. */
#pragma once

#include "region.h"

#define BLOCK_ALIGNMENT 512

struct heap {
    int card;
    int64_t slab_bytes;           /* each slab is a multiple of this */
    bool prepaid;                 /* its owner has one charge for all the slabs */
    int64_t bytes;                /* of all the slabs */
    LIST_HEAD(, slab) open_slabs; /* those that may take more blocks */
};

struct block {
    struct region region;
    struct slab *slab;
    LIST_ENTRY(block) link; /* in order of address */
};

/* By how much the heap would grow for a block of that size. */
int64_t heap_growth(const struct heap *heap, int64_t bytes);

/* Gives the block an address and memory. One that is `alone` shares its slab with no other. */
CUresult heap_place(struct heap *heap, struct block *block, int64_t bytes, bool alone);

/* Accepts a block that was never placed. */
void heap_remove(void *object);
