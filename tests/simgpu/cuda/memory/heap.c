#include "heap.h"

#include <stdlib.h>

struct slab {
    struct heap *heap;
    struct span span;
    struct memory memory;
    int64_t free_bytes;
    bool is_open;
    LIST_HEAD(, block) blocks;
    struct block *packed_to; /* no gap lies before this block, so a search starts after it */
    LIST_ENTRY(slab) link;
};

struct gap {
    struct slab *slab;   /* NULL if there is none */
    struct block *after; /* NULL at the start of the slab */
    int64_t offset;
};

static int64_t padded(int64_t bytes)
{
    return round_up(bytes, BLOCK_ALIGNMENT);
}

static int64_t end_offset(const struct block *block)
{
    return block ? block->region.offset + padded(block->region.span.bytes) : 0;
}

static struct gap find_gap(const struct heap *heap, int64_t bytes)
{
    for (struct slab *slab = LIST_FIRST(&heap->open_slabs); slab; slab = LIST_NEXT(slab, link)) {
        if (slab->free_bytes < bytes)
            continue;
        struct gap gap = {slab, slab->packed_to, end_offset(slab->packed_to)};
        struct block *next = gap.after ? LIST_NEXT(gap.after, link) : LIST_FIRST(&slab->blocks);
        for (; next && next->region.offset - gap.offset < bytes; next = LIST_NEXT(next, link)) {
            gap.after = next;
            gap.offset = end_offset(next);
        }
        if (slab->span.bytes - gap.offset >= bytes)
            return gap;
    }
    return (struct gap){0};
}

int64_t heap_growth(const struct heap *heap, int64_t bytes)
{
    return find_gap(heap, bytes).slab ? 0 : round_up(bytes, heap->slab_bytes);
}

static void free_slab(struct slab *slab)
{
    if (slab->is_open)
        LIST_REMOVE(slab, link);
    slab->heap->bytes -= slab->span.bytes;
    memory_finish(&slab->memory);
    addresses_give_back(slab->span);
    free(slab);
}

static struct slab *new_slab(struct heap *heap, int64_t bytes, bool is_open)
{
    struct slab *slab = malloc(sizeof(*slab));
    if (!slab)
        return NULL;
    *slab =
        (struct slab){.heap = heap, .span.bytes = bytes, .free_bytes = bytes, .is_open = is_open};
    heap->bytes += bytes;
    if (is_open)
        LIST_INSERT_HEAD(&heap->open_slabs, slab, link);
    if (memory_create(&slab->memory, heap->prepaid ? NO_CARD : heap->card, bytes) ||
        !(slab->span.base = addresses_take(bytes, PAGE_BYTES, 0))) {
        free_slab(slab);
        return NULL;
    }
    return slab;
}

CUresult heap_place(struct heap *heap, struct block *block, int64_t bytes, bool alone)
{
    struct gap gap = alone ? (struct gap){0} : find_gap(heap, bytes);
    if (!gap.slab && !(gap.slab = new_slab(heap, round_up(bytes, heap->slab_bytes), !alone)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (gap.after)
        LIST_INSERT_AFTER(gap.after, block, link);
    else
        LIST_INSERT_HEAD(&gap.slab->blocks, block, link);
    if (gap.after == gap.slab->packed_to)
        gap.slab->packed_to = block;
    gap.slab->free_bytes -= padded(bytes);

    block->slab = gap.slab;
    block->region.span = (struct span){gap.slab->span.base + gap.offset, bytes};
    block->region.card = heap->card;
    block->region.memory = &gap.slab->memory;
    block->region.offset = gap.offset;
    return region_add(&block->region) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void heap_remove(void *object)
{
    struct block *block = object;
    if (!block->slab)
        return;
    region_remove(&block->region);
    LIST_REMOVE(block, link);
    block->slab->packed_to = NULL;
    block->slab->free_bytes += padded(block->region.span.bytes);
    if (LIST_EMPTY(&block->slab->blocks))
        free_slab(block->slab);
}
