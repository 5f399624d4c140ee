/*
 * Which parts of a range are allocated: a two-level segregated fit. It knows only offsets, since
 * the host cannot write headers into device memory. No call but heap_destroy() loops over blocks.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    HEAP_ALIGNMENT = 512,

    /* Each power of two is split into this many classes of size. */
    HEAP_CLASS_BITS = 5,
    HEAP_CLASSES = 1 << HEAP_CLASS_BITS,
};

struct heap;

struct block {
    uint64_t offset;
    uint64_t bytes;
    bool free_pending; /* for the caller to set; false in a new block */

    bool is_free;
    struct block *below, *above;
    struct block *previous, *next; /* in the free list of its class */
};

enum heap_result {
    HEAP_OK,
    HEAP_FULL,
    HEAP_NO_HOST_MEMORY,
};

/* `bytes` is a multiple of HEAP_ALIGNMENT, and not 0. Returns NULL if the host has no memory. */
struct heap *heap_create(uint64_t bytes);
void heap_destroy(struct heap *heap);

/* `bytes` is not 0. A free run that is less than a class larger than that may be overlooked. */
enum heap_result heap_alloc(struct heap *heap, uint64_t bytes, struct block **block);

/* The allocated block that starts exactly at `offset`, or NULL. */
struct block *heap_find(const struct heap *heap, uint64_t offset);

/* Merges the block with its free neighbours. It cannot fail. */
void heap_free(struct heap *heap, struct block *block);
