#include "directory.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <pthread.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uthash.h>

#include "mailbox.h"
#include "proto/values/text.h"

enum {
    FRESH_MS = 5000,
    MAX_LOOKUPS = 64,
    PASSWD_BYTES = 64 << 10,
    MAX_GROUPS = 65536, /* the kernel's limit */
};

struct entry {
    struct account account;
    bool known, looking;
    int64_t asked_ms, found_ms;
    int lookups_of_others;
    UT_hash_handle hh;
};

struct directory {
    int ends[2]; /* the loop's, and the one that each look-up copies */
    struct entry *entries;
    int lookups;
};

struct lookup {
    struct account account;
    bool failed; /* as opposed to finding that there is no such user */
    int end;
};

static bool find_groups(struct account *account, const struct passwd *user)
{
    for (int capacity = 64; capacity <= MAX_GROUPS; capacity *= 4) {
        gid_t *groups = reallocarray(account->groups, (size_t)capacity, sizeof(*groups));
        if (!groups)
            return false;
        account->groups = groups;
        int count = capacity;
        if (getgrouplist(user->pw_name, user->pw_gid, groups, &count) >= 0) {
            account->group_count = (size_t)count;
            return true;
        }
    }
    return false;
}

static void *look_up(void *argument)
{
    struct lookup lookup = *(struct lookup *)argument;
    free(argument);

    struct account *account = &lookup.account;
    struct passwd fields;
    struct passwd *user = NULL;
    char *strings = malloc(PASSWD_BYTES);
    int error = strings ? getpwuid_r(account->uid, &fields, strings, PASSWD_BYTES, &user) : ENOMEM;
    lookup.failed = user ? !find_groups(account, user) : error && error != ENOENT;

    if (user)
        snprintf(account->name, sizeof(account->name), "%s", user->pw_name);
    if (!user || !is_utf8(account->name))
        snprintf(account->name, sizeof(account->name), "%" PRIu32, account->uid);
    free(strings);

    if (!mailbox_send(lookup.end, &lookup, sizeof(lookup)))
        free(account->groups);
    close(lookup.end);
    return NULL;
}

static void start_lookup(struct directory *directory, struct entry *entry, int64_t now_ms)
{
    struct lookup *lookup = directory->lookups < MAX_LOOKUPS ? calloc(1, sizeof(*lookup)) : NULL;
    if (!lookup)
        return;
    lookup->account.uid = entry->account.uid;
    lookup->end = fcntl(directory->ends[1], F_DUPFD_CLOEXEC, 0);

    pthread_t thread;
    if (lookup->end < 0 || pthread_create(&thread, NULL, look_up, lookup) != 0) {
        close(lookup->end);
        free(lookup);
        return;
    }
    pthread_detach(thread);
    directory->lookups++;
    entry->looking = true;
    entry->asked_ms = now_ms;
}

static struct entry *find_entry(const struct directory *directory, uint32_t uid)
{
    struct entry *entry;
    HASH_FIND(hh, directory->entries, &uid, sizeof(uid), entry);
    return entry;
}

static struct entry *add_entry(struct directory *directory, uint32_t uid)
{
    struct entry *entry = calloc(1, sizeof(*entry));
    if (!entry)
        return NULL;
    entry->account.uid = uid;
    HASH_ADD(hh, directory->entries, account.uid, sizeof(uid), entry);
    if (entry->hh.tbl)
        return entry;
    free(entry);
    return NULL;
}

const struct account *directory_find(struct directory *directory, uint32_t uid, int64_t now_ms)
{
    struct entry *entry = find_entry(directory, uid);
    if (!entry)
        entry = add_entry(directory, uid);
    if (!entry)
        return NULL;

    if (!entry->looking && (!entry->known || now_ms - entry->found_ms >= FRESH_MS))
        start_lookup(directory, entry, now_ms);
    bool worth_waiting = entry->looking && now_ms - entry->asked_ms < DIRECTORY_REFRESH_WAIT_MS;
    return entry->known && !worth_waiting ? &entry->account : NULL;
}

bool directory_allow_lookup(struct directory *directory, uint32_t uid, uint32_t by_uid)
{
    if (uid == by_uid || by_uid == 0 || find_entry(directory, uid))
        return true;
    struct entry *asker = find_entry(directory, by_uid);
    if (!asker)
        asker = add_entry(directory, by_uid);
    return asker && asker->lookups_of_others < MAX_LOOKUPS_OF_OTHERS &&
           ++asker->lookups_of_others && add_entry(directory, uid);
}

struct user_name directory_name(const struct directory *directory, uint32_t uid)
{
    const struct entry *entry = find_entry(directory, uid);
    struct user_name name;
    if (entry && entry->known)
        snprintf(name.text, sizeof(name.text), "%s", entry->account.name);
    else
        snprintf(name.text, sizeof(name.text), "%" PRIu32, uid);
    return name;
}

void directory_collect(struct directory *directory, int64_t now_ms,
                       void (*found)(const struct account *account, void *context), void *context)
{
    struct lookup lookup;
    while (mailbox_receive(directory->ends[0], &lookup, sizeof(lookup), false)) {
        struct entry *entry = find_entry(directory, lookup.account.uid);
        directory->lookups--;
        entry->looking = false;
        entry->found_ms = now_ms;

        /* If the name server is down, the user keeps the groups that were known. */
        if (lookup.failed && entry->known) {
            free(lookup.account.groups);
            continue;
        }
        free(entry->account.groups);
        entry->account = lookup.account;
        entry->known = true;
        if (found)
            found(&entry->account, context);
    }
}

struct directory *directory_create(void)
{
    struct directory *directory = calloc(1, sizeof(*directory));
    if (directory && mailbox_open(directory->ends))
        return directory;
    free(directory);
    return NULL;
}

void directory_destroy(struct directory *directory)
{
    if (!directory)
        return;
    shutdown(directory->ends[0], SHUT_RD);
    directory_collect(directory, 0, NULL, NULL);
    close(directory->ends[0]);
    close(directory->ends[1]);

    struct entry *entry = directory->entries;
    HASH_CLEAR(hh, directory->entries);
    for (struct entry *next; entry; entry = next) {
        next = entry->hh.next;
        free(entry->account.groups);
        free(entry);
    }
    free(directory);
}

int directory_fd(const struct directory *directory)
{
    return directory->ends[0];
}
