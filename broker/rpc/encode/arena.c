#include "arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 4000
};

struct arena_block {
    struct arena_block *next;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

void *arena_take(struct arena *arena, size_t size)
{
    size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    struct arena_block *block = arena->blocks;
    if (!block || block->size - block->used < size) {
        size_t block_size = size > BLOCK_BYTES ? size : BLOCK_BYTES;
        block = malloc(sizeof(*block) + block_size);
        if (!block)
            return NULL;
        *block = (struct arena_block){.next = arena->blocks, .size = block_size};
        arena->blocks = block;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size)
{
    void *copy = arena_take(arena, size);
    return copy ? memcpy(copy, bytes, size) : NULL;
}

char *arena_text(struct arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text) + 1);
}

void *arena_message(struct arena *arena, const ProtobufCMessageDescriptor *type)
{
    void *message = arena_take(arena, type->sizeof_message);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

bool arena_append(struct arena *arena, size_t *count, void *array, void *item)
{
    void **items;
    memcpy(&items, array, sizeof(items));

    /* The capacity is the count rounded up to a power of two. */
    if (item && (*count & (*count - 1)) == 0) {
        void **more = arena_take(arena, (*count ? 2 * *count : 1) * sizeof(void *));
        if (!more)
            return false;
        if (*count)
            memcpy(more, items, *count * sizeof(void *));
        items = more;
        memcpy(array, &items, sizeof(items));
    }
    if (item)
        items[(*count)++] = item;
    return item;
}
