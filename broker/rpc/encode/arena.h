/*
 * Memory for one response, all freed at once. Each function returns NULL or false if it runs out.
 */
#pragma once

#include <stdbool.h>

#include "proto/wire.h"

struct arena {
    struct arena_block *blocks;
};

void arena_free(struct arena *arena);
void *arena_take(struct arena *arena, size_t size);
void *arena_copy(struct arena *arena, const void *bytes, size_t size);
char *arena_text(struct arena *arena, const char *text);

/* NEW(arena, lease) is an initialised PB(Lease). */
#define NEW(arena, type) arena_message(arena, &gpubroker__v1__##type##__descriptor)
void *arena_message(struct arena *arena, const ProtobufCMessageDescriptor *type);

/* Adds `item` to a repeated field of messages. An item that is NULL fails. */
#define APPEND(arena, message, field, item) \
    arena_append(arena, &(message)->n_##field, &(message)->field, item)
bool arena_append(struct arena *arena, size_t *count, void *array, void *item);
