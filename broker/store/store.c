/* The database itself: opening, checking and migrating it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "proto/values/text.h"
#include "sql.h"

/* "GPUB", so that another program's database is never taken for ours. */
#define APPLICATION_ID 0x47505542

enum {
    BUSY_TIMEOUT_MS = 250
};

extern const char *const migrations[];

static bool read_check_result(struct row *row, void *store)
{
    const char *verdict = next_text(row);
    return strcmp(verdict, "ok") == 0 || problem_set(&((struct store *)store)->error,
                                                     "it is damaged (%s)", escaped(verdict).text);
}

/* Reads only, so that a database that is refused stays as it was. */
static bool check_database(struct store *store, int64_t *format)
{
    int64_t application = 0;
    int64_t tables = 0;
    int64_t newest = 0;
    while (migrations[newest])
        newest++;

    if (!sql_integer(store, "PRAGMA application_id", &application, NO_VALUES) ||
        !sql_integer(store, "PRAGMA user_version", format, NO_VALUES) ||
        !sql_integer(store, "SELECT count(*) FROM sqlite_master", &tables, NO_VALUES))
        return false;
    if (*format < 0 || (application != APPLICATION_ID && (application || tables || *format)))
        return store_fail(store, "it is not gpubroker's");
    if (*format > newest)
        return problem_set(
            &store->error,
            "it has format %lld, from a newer gpubrokerd, and this one knows formats up to %lld",
            (long long)*format, (long long)newest);
    return sql_each(store, "PRAGMA quick_check(1)", read_check_result, store, NO_VALUES);
}

static bool migrate(struct store *store, int64_t format)
{
    for (; migrations[format]; format++) {
        char stamp[128];
        snprintf(stamp, sizeof(stamp), "PRAGMA application_id = %d; PRAGMA user_version = %d",
                 APPLICATION_ID, (int)format + 1);
        if (!store_end(store, store_begin(store, true) &&
                                  sql_run_script(store, migrations[format]) &&
                                  sql_run_script(store, stamp)))
            return false;
    }
    return true;
}

/*
 * SQLite would make the file readable, and so lockable, by everyone. Its other files copy the mode.
 */
static void create_private(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
}

struct store *store_open(const char *path, struct problem *problem)
{
    struct store *store = calloc(1, sizeof(*store));
    if (!store) {
        problem_set(problem, "out of memory");
        return NULL;
    }

    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0); /* which takes a lock for each allocation */
    create_private(path);
    int64_t format = 0;
    bool ok = sqlite3_open_v2(path, &store->db,
                              SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
                              NULL) == SQLITE_OK ||
              sql_fail(store);
    if (ok) {
        sqlite3_busy_timeout(store->db, BUSY_TIMEOUT_MS);
        sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    }
    if (ok && check_database(store, &format) &&
        sql_run_script(store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; "
                              "PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 16777216; "
                              "PRAGMA cache_size = -512; PRAGMA wal_autocheckpoint = 4000") &&
        migrate(store, format)) {
        sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
        return store;
    }

    problem_set(
        problem,
        "cannot use the database %s: %s; mend or move it, or name another folder with --state",
        escaped(path).text, store_error(store));
    store_close(store);
    return NULL;
}

bool store_probe(struct store *store, struct store_facts *facts)
{
    /* SQLite would go on writing to a file that no later daemon will find. */
    int moved = 0;
    struct stat file;
    struct statvfs disk;
    facts->path = sqlite3_db_filename(store->db, "main");
    sqlite3_file_control(store->db, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    if (moved || stat(facts->path, &file) != 0 || statvfs(facts->path, &disk) != 0)
        return problem_set(&store->error, "%s was moved or deleted while the broker had it open",
                           escaped(facts->path).text);
    facts->bytes = file.st_size;
    facts->free_bytes = (int64_t)(disk.f_bavail * disk.f_frsize);

    /* A row that is set to its own value is not written, and the header is. */
    char stamp[64];
    snprintf(stamp, sizeof(stamp), "PRAGMA application_id = %d", APPLICATION_ID);
    uint64_t last_id;
    return store_end(store, store_begin(store, false) && store_last_lease_id(store, &last_id) &&
                                sql_run_script(store, stamp));
}

void store_close(struct store *store)
{
    if (!store)
        return;
    for (int i = 0; i < MAX_STATEMENTS; i++)
        sqlite3_finalize(store->kept[i].statement);
    sqlite3_close(store->db);
    free(store);
}
