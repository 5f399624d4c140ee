#include "table.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CAPACITY = 16
};

static uint64_t *key_at(const struct table *table, size_t slot)
{
    return (uint64_t *)(table->entries + slot * table->entry_size);
}

/* Uses the top bits of the product, since addresses and handles vary little in their low bits. */
static size_t home_slot(const struct table *table, uint64_t key)
{
    return key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - __builtin_ctzll(table->capacity));
}

/* Where the key is, or else where it would go. */
static uint64_t *find_slot(const struct table *table, uint64_t key)
{
    size_t slot = home_slot(table, key);
    while (*key_at(table, slot) && *key_at(table, slot) != key)
        slot = (slot + 1) & (table->capacity - 1);
    return key_at(table, slot);
}

void *table_slot(const struct table *table, size_t slot)
{
    return *key_at(table, slot) ? key_at(table, slot) : NULL;
}

void *table_find(const struct table *table, uint64_t key)
{
    uint64_t *entry = table->count ? find_slot(table, key) : NULL;
    return entry && *entry ? entry : NULL;
}

static bool grow(struct table *table)
{
    struct table larger = *table;
    larger.capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY;
    larger.entries = calloc(larger.capacity, table->entry_size);
    if (!larger.entries)
        return false;

    for (size_t slot = 0; slot < table->capacity; slot++) {
        const uint64_t *entry = table_slot(table, slot);
        if (entry)
            memcpy(find_slot(&larger, *entry), entry, table->entry_size);
    }
    free(table->entries);
    *table = larger;
    return true;
}

void *table_put(struct table *table, uint64_t key)
{
    if (!key)
        return NULL;
    if (2 * table->count >= table->capacity && !grow(table))
        return table_find(table, key);

    uint64_t *entry = find_slot(table, key);
    table->count += !*entry;
    *entry = key;
    return entry;
}

/* Moves later entries into the hole. Tombstones would pile up and slow a long job down. */
void table_remove(struct table *table, void *entry)
{
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)((unsigned char *)entry - table->entries) / table->entry_size;

    for (size_t slot = (hole + 1) & mask; *key_at(table, slot); slot = (slot + 1) & mask) {
        size_t from_home = (slot - home_slot(table, *key_at(table, slot))) & mask;
        if (from_home >= ((slot - hole) & mask)) {
            memcpy(key_at(table, hole), key_at(table, slot), table->entry_size);
            hole = slot;
        }
    }
    memset(key_at(table, hole), 0, table->entry_size);
    table->count--;
}
