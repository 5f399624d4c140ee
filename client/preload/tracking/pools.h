/*
 * Stream-ordered pools. A pool is charged what it has reserved. By default it gives memory back at
 * any synchronize, where there is nothing to hook, so it is told to keep it until it is trimmed.
 *
 * Each device also has a pool for graphs with allocation nodes. A graph takes memory from it at its
 * upload or launch, and it too keeps that memory until it is trimmed.
 *
 * The functions need the lock.
 */
#pragma once

#include "target.h"

struct pool {
    CUmemoryPool handle; /* NULL once it is destroyed */
    uint32_t number;
    struct target target;
    int64_t charged_bytes;
    int64_t max_bytes;    /* its own limit, or 0 */
    cuuint64_t threshold; /* the release threshold that the program set, and reads back */
    int64_t blocks;
    struct pool *next;
};

/* Starts to track a pool, unless it is tracked already. */
void pool_add(CUmemoryPool handle, const struct target *target, size_t max_bytes);
struct pool *pool_find(CUmemoryPool handle);

/* This may free `pool`. */
void pool_note_destroyed(struct pool *pool);

/* Returns `otherwise` if the driver does not say. */
int64_t pool_read_size(const struct pool *pool, CUmemPool_attribute attribute, int64_t otherwise);
int64_t pool_reserved_bytes(const struct pool *pool);

/* Sets what the pool's account is charged for it. */
void pool_charge(struct pool *pool, int64_t bytes);
void pool_trim_to(struct pool *pool, cuuint64_t keep_bytes);

/* Counts a block in (1) or out (-1). A destroyed pool keeps its memory until it has no blocks. */
void pool_count_block(uint32_t number, int change);

/* Set once a graph with allocation nodes is instantiated. Until then a launch takes no lock. */
extern atomic_bool any_graph_allocates;

/* Starts at 1, and rises whenever a device's graph memory shrinks. */
extern uint64_t graph_memory_epoch;

void graph_memory_recount(struct account *account);

enum trim {
    TRIM_NOTHING,
    TRIM_TO_THRESHOLDS, /* that the program set, as the pools would have done by themselves */
    TRIM_ALL,           /* idle memory, the graphs' too */
};

/* Returns memory to the card, and charges the account what its pools and graphs still reserve. */
void pools_recount(struct account *account, enum trim trim);
