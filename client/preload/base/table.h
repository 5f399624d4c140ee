/*
 * A hash table from nonzero 64-bit keys to small structs, which begin with their key. They lie in
 * the table itself, so that an allocation and its free cost no malloc and about one cache miss.
 *
 * Adding or removing an entry may move the others.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct table {
    size_t entry_size;
    size_t count;
    size_t capacity; /* 0, or a power of two */
    unsigned char *entries;
};

#define TABLE_OF(type)             \
    {                              \
        .entry_size = sizeof(type) \
    }

void *table_find(const struct table *table, uint64_t key);

/* The key's entry: zeroed but for the key if it is new. NULL for key 0, or without host memory. */
void *table_put(struct table *table, uint64_t key);

/* Another entry may move into the slot, so a walk must look at the same slot again. */
void table_remove(struct table *table, void *entry);

/* The entry in a slot below `capacity`, or NULL. */
void *table_slot(const struct table *table, size_t slot);
