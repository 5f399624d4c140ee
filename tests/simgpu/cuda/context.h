/* Contexts, and each thread's stack of them. */
#pragma once

#include "call.h"
#include "charge.h"
#include "object.h"
#include "tests/simgpu/cuda/memory/heap.h"

#define LIMIT_COUNT (CU_LIMIT_PERSISTING_L2_CACHE_SIZE + 1)

struct context {
    struct object object;
    int card;
    unsigned flags;
    int retains;              /* of a primary context */
    unsigned long long id;    /* 0 while a primary context is inactive */
    struct object_list owned; /* what goes when the context does */
    struct object_list streams;
    struct heap small_blocks;
    struct charge own;
    struct charge launch;
    struct charge limit_charges[LIMIT_COUNT];
    size_t limits[LIMIT_COUNT];
};

CUresult context_check_current(void);

/* For calls whose scope is IN_CONTEXT. */
struct context *context_current(void);

/* NO_CARD if the thread has no usable context. */
int context_current_card(void);

/* A block of the current context, which has no memory if `bytes` is 0. Small ones share pages. */
CUresult context_allocate(const struct object_type *type, enum region_kind kind, size_t bytes,
                          struct block **block);
