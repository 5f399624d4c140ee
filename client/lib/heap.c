#include "heap.h"

#include <stdlib.h>

enum {
    LEVELS = 64 - HEAP_CLASS_BITS,
    LEAF_SLOTS = 256,
    LEAF_BYTES = LEAF_SLOTS * HEAP_ALIGNMENT,
};

/* A page of the index from offsets to allocated blocks. It exists only while it has a block. */
struct leaf {
    unsigned count;
    struct block *slots[LEAF_SLOTS];
};

struct heap {
    uint64_t bytes;
    struct block *lowest;
    uint64_t level_bits;         /* which of `class_bits` are not 0 */
    uint32_t class_bits[LEVELS]; /* which of `lists` are not empty */
    struct block *lists[LEVELS][HEAP_CLASSES];
    struct leaf *leaves[];
};

struct size_class {
    unsigned level, index;
};

/* Level 0 has a class for each size. From there on, each level is twice as coarse as the last. */
static struct size_class class_of(uint64_t bytes)
{
    uint64_t units = bytes / HEAP_ALIGNMENT;
    if (units < HEAP_CLASSES)
        return (struct size_class){0, (unsigned)units};
    unsigned shift = 63 - (unsigned)__builtin_clzll(units) - HEAP_CLASS_BITS;
    return (struct size_class){shift + 1, (unsigned)(units >> shift) - HEAP_CLASSES};
}

static void add_to_free_list(struct heap *heap, struct block *block)
{
    struct size_class size = class_of(block->bytes);
    struct block **head = &heap->lists[size.level][size.index];
    block->is_free = true;
    block->previous = NULL;
    block->next = *head;
    if (*head)
        (*head)->previous = block;
    *head = block;
    heap->class_bits[size.level] |= UINT32_C(1) << size.index;
    heap->level_bits |= UINT64_C(1) << size.level;
}

static void remove_from_free_list(struct heap *heap, struct block *block)
{
    struct size_class size = class_of(block->bytes);
    struct block **head = &heap->lists[size.level][size.index];
    block->is_free = false;
    *(block->previous ? &block->previous->next : head) = block->next;
    if (block->next)
        block->next->previous = block->previous;
    if (!*head)
        heap->class_bits[size.level] &= ~(UINT32_C(1) << size.index);
    if (!heap->class_bits[size.level])
        heap->level_bits &= ~(UINT64_C(1) << size.level);
}

static struct block *find_fit(const struct heap *heap, uint64_t bytes)
{
    /* The size's own class is tried first, or the last free run could never be allocated whole. */
    struct size_class size = class_of(bytes);
    struct block *nearest = heap->lists[size.level][size.index];
    if (nearest && nearest->bytes >= bytes)
        return nearest;

    uint32_t classes = heap->class_bits[size.level] & (~UINT32_C(1) << size.index);
    if (!classes) {
        uint64_t levels = heap->level_bits & (~UINT64_C(1) << size.level);
        if (!levels)
            return NULL;
        size.level = (unsigned)__builtin_ctzll(levels);
        classes = heap->class_bits[size.level];
    }
    return heap->lists[size.level][__builtin_ctz(classes)];
}

static size_t slot_of(uint64_t offset)
{
    return offset % LEAF_BYTES / HEAP_ALIGNMENT;
}

static bool add_to_index(struct heap *heap, struct block *block)
{
    struct leaf **leaf = &heap->leaves[block->offset / LEAF_BYTES];
    if (!*leaf && !(*leaf = calloc(1, sizeof(**leaf))))
        return false;
    (*leaf)->slots[slot_of(block->offset)] = block;
    (*leaf)->count++;
    return true;
}

static void remove_from_index(struct heap *heap, const struct block *block)
{
    struct leaf **leaf = &heap->leaves[block->offset / LEAF_BYTES];
    (*leaf)->slots[slot_of(block->offset)] = NULL;
    if (--(*leaf)->count == 0) {
        free(*leaf);
        *leaf = NULL;
    }
}

static void split_block(struct block *block, uint64_t bytes, struct block *rest)
{
    *rest = (struct block){.offset = block->offset + bytes,
                           .bytes = block->bytes - bytes,
                           .below = block,
                           .above = block->above};
    if (rest->above)
        rest->above->below = rest;
    block->above = rest;
    block->bytes = bytes;
}

static void merge_with_above(struct block *block)
{
    struct block *above = block->above;
    block->bytes += above->bytes;
    block->above = above->above;
    if (block->above)
        block->above->below = block;
    free(above);
}

struct heap *heap_create(uint64_t bytes)
{
    struct heap *heap = calloc(1, sizeof(*heap) + (bytes / LEAF_BYTES + 1) * sizeof(void *));
    struct block *whole = heap ? calloc(1, sizeof(*whole)) : NULL;
    if (!whole) {
        free(heap);
        return NULL;
    }
    heap->bytes = whole->bytes = bytes;
    heap->lowest = whole;
    add_to_free_list(heap, whole);
    return heap;
}

void heap_destroy(struct heap *heap)
{
    for (struct block *block = heap ? heap->lowest : NULL, *above; block; block = above) {
        above = block->above;
        if (!block->is_free)
            remove_from_index(heap, block);
        free(block);
    }
    free(heap);
}

enum heap_result heap_alloc(struct heap *heap, uint64_t bytes, struct block **block)
{
    if (bytes > heap->bytes)
        return HEAP_FULL;
    bytes = (bytes + HEAP_ALIGNMENT - 1) / HEAP_ALIGNMENT * HEAP_ALIGNMENT;
    struct block *fit = find_fit(heap, bytes);
    if (!fit)
        return HEAP_FULL;

    struct block *rest = NULL;
    if ((fit->bytes > bytes && !(rest = malloc(sizeof(*rest)))) || !add_to_index(heap, fit)) {
        free(rest);
        return HEAP_NO_HOST_MEMORY;
    }
    remove_from_free_list(heap, fit);
    if (rest) {
        split_block(fit, bytes, rest);
        add_to_free_list(heap, rest);
    }
    fit->free_pending = false;
    *block = fit;
    return HEAP_OK;
}

struct block *heap_find(const struct heap *heap, uint64_t offset)
{
    if (offset >= heap->bytes || offset % HEAP_ALIGNMENT != 0)
        return NULL;
    const struct leaf *leaf = heap->leaves[offset / LEAF_BYTES];
    return leaf ? leaf->slots[slot_of(offset)] : NULL;
}

void heap_free(struct heap *heap, struct block *block)
{
    remove_from_index(heap, block);
    if (block->above && block->above->is_free) {
        remove_from_free_list(heap, block->above);
        merge_with_above(block);
    }
    if (block->below && block->below->is_free) {
        block = block->below;
        remove_from_free_list(heap, block);
        merge_with_above(block);
    }
    add_to_free_list(heap, block);
}
