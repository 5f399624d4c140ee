/* Users' names and groups. NSS may ask a server, so each look-up has a thread of its own. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    USER_NAME_SIZE = 129
};

struct account {
    uint32_t uid;
    char name[USER_NAME_SIZE]; /* the uid in digits, for one that has none */
    uint32_t *groups;
    size_t group_count;
};

struct directory;

struct directory *directory_create(void);
void directory_destroy(struct directory *directory);

/* Readable when directory_collect() has a result. */
int directory_fd(const struct directory *directory);

/* How long a caller waits for an old entry to be refreshed, before the old one is used. */
enum {
    DIRECTORY_REFRESH_WAIT_MS = 250
};

/* The account, or NULL while it is being looked up. */
const struct account *directory_find(struct directory *directory, uint32_t uid, int64_t now_ms);

/*
 * Whether `by_uid` may have `uid` looked up. Every account stays cached, so no user may add more
 * than MAX_LOOKUPS_OF_OTHERS.
 */
enum {
    MAX_LOOKUPS_OF_OTHERS = 1000
};
bool directory_allow_lookup(struct directory *directory, uint32_t uid, uint32_t by_uid);

struct user_name {
    char text[USER_NAME_SIZE];
};

/* The name as far as it is known, without waiting. */
struct user_name directory_name(const struct directory *directory, uint32_t uid);

void directory_collect(struct directory *directory, int64_t now_ms,
                       void (*found)(const struct account *account, void *context), void *context);
