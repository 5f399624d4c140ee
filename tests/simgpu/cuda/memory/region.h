/* The process's unified address space: what lies behind each pointer that the driver gave out. */
#pragma once

#include "memory.h"
#include "tests/simgpu/cuda/object.h"

struct span {
    CUdeviceptr base;
    int64_t bytes;
};

/* Orders spans for tsearch. Two that overlap are equal. */
int span_compare(const void *left, const void *right);

/*
 * Takes device addresses out of the host's address space, where they fault if the host uses them.
 * Returns 0 if there is no room. `alignment` is a power of two of at least PAGE_BYTES.
 */
CUdeviceptr addresses_take(int64_t bytes, int64_t alignment, CUdeviceptr hint);
void addresses_give_back(struct span span);

enum region_kind {
    REGION_PLAIN,
    REGION_POOLED,
    REGION_GRAPH,
    REGION_ARRAY,
    REGION_MAPPED,
    REGION_OPENED, /* from a classic IPC handle */
    REGION_MANAGED,
    REGION_PINNED,
    REGION_REGISTERED,
};

/* The first member of the struct that each kind has. */
struct region {
    struct object object;
    struct span span;
    enum region_kind kind;
    int card;
    CUcontext context;     /* NULL if it belongs to none */
    struct memory *memory; /* NULL where the address is the host's own */
    int64_t offset;        /* in `memory` */
    uint64_t readers;      /* of a mapping: a bit for each card */
    uint64_t writers;
};

/* Returns false if it overlaps another. */
bool region_add(struct region *region);

/* Does nothing to one that was never added. */
void region_remove(struct region *region);

/* The region that has that address in it, or NULL. */
struct region *region_at(CUdeviceptr address);

/* The same, if it is of that kind and starts there. */
void *region_starting(CUdeviceptr address, enum region_kind kind);

int card_of_address(CUdeviceptr address);

/* Frees what cuMemFree can. */
CUresult region_free(CUdeviceptr address);

/* Whether it is all inside one region, or inside mappings that lie side by side. */
bool regions_cover(CUdeviceptr address, size_t bytes);

static inline CUdeviceptr end_of(const struct region *region)
{
    return region->span.base + region->span.bytes;
}
