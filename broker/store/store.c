/* The database itself: opening, migrating, statements and transactions. */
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
    MOST_STATEMENTS = 64,
    BUSY_TIMEOUT_MS = 250
};

extern const char *const migrations[];

struct store {
    sqlite3 *db;
    struct problem error;
    bool durable;
    struct {
        const char *sql;
        sqlite3_stmt *statement;
    } kept[MOST_STATEMENTS];
};

const char *store_error(const struct store *store)
{
    return store->error.text;
}

sqlite3 *sql_database(struct store *store)
{
    return store->db;
}

bool store_fail(struct store *store, const char *cause)
{
    return problem_set(&store->error, "%s", cause);
}

static bool fail_in_sqlite(struct store *store)
{
    int code = sqlite3_errcode(store->db);
    int error =
        code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(store->db) : 0;
    return problem_set(&store->error, "%s%s%s", sqlite3_errmsg(store->db), error ? ": " : "",
                       error ? strerror(error) : "");
}

static bool execute(struct store *store, const char *script)
{
    return sqlite3_exec(store->db, script, NULL, NULL, NULL) == SQLITE_OK || fail_in_sqlite(store);
}

static sqlite3_stmt *prepare(struct store *store, const char *sql)
{
    for (int i = 0; i < MOST_STATEMENTS; i++) {
        if (store->kept[i].sql == sql)
            return store->kept[i].statement;
        if (store->kept[i].sql)
            continue;
        if (sqlite3_prepare_v3(store->db, sql, -1, SQLITE_PREPARE_PERSISTENT,
                               &store->kept[i].statement, NULL) != SQLITE_OK) {
            fail_in_sqlite(store);
            return NULL;
        }
        store->kept[i].sql = sql;
        return store->kept[i].statement;
    }
    store_fail(store, "too many statements");
    return NULL;
}

static int bind(sqlite3_stmt *statement, int place, const struct value *value)
{
    if (value->type == VALUE_INTEGER)
        return sqlite3_bind_int64(statement, place, value->integer);
    if (value->type == VALUE_TEXT)
        return sqlite3_bind_text(statement, place, value->text, -1, SQLITE_STATIC);
    return sqlite3_bind_null(statement, place);
}

bool sql_each(struct store *store, const char *sql, row_fn *visit, void *context,
              const struct value *values, size_t count)
{
    sqlite3_stmt *statement = prepare(store, sql);
    if (!statement)
        return false;

    if (visit)
        store_fail(store, "out of memory"); /* what a visitor means, unless it says more */

    int status = SQLITE_OK;
    for (size_t i = 0; i < count && status == SQLITE_OK; i++)
        status = bind(statement, (int)i + 1, &values[i]);

    bool ok = status == SQLITE_OK || fail_in_sqlite(store);
    while (ok && (status = sqlite3_step(statement)) != SQLITE_DONE)
        ok = status == SQLITE_ROW ? !visit || visit(&(struct row){statement, 0}, context)
                                  : fail_in_sqlite(store);
    sqlite3_reset(statement);
    return ok;
}

bool sql_run(struct store *store, const char *sql, const struct value *values, size_t count)
{
    return sql_each(store, sql, NULL, NULL, values, count);
}

static bool take_integer(struct row *row, void *result)
{
    *(int64_t *)result = next_integer(row);
    return true;
}

bool sql_integer(struct store *store, const char *sql, int64_t *result, const struct value *values,
                 size_t count)
{
    return sql_each(store, sql, take_integer, result, values, count);
}

bool next_is_null(const struct row *row)
{
    return sqlite3_column_type(row->statement, row->column) == SQLITE_NULL;
}

int64_t next_integer(struct row *row)
{
    return sqlite3_column_int64(row->statement, row->column++);
}

const char *next_text(struct row *row)
{
    const unsigned char *string = sqlite3_column_text(row->statement, row->column++);
    return string ? (const char *)string : "";
}

bool store_begin(struct store *store, bool durable)
{
    if (durable != store->durable &&
        !execute(store, durable ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL"))
        return false;
    store->durable = durable;
    return sql_run(store, "BEGIN IMMEDIATE", NO_VALUES);
}

bool store_end(struct store *store, bool ok)
{
    if (ok && sql_run(store, "COMMIT", NO_VALUES))
        return true;
    sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
    return false;
}

static bool take_verdict(struct row *row, void *store)
{
    const char *verdict = next_text(row);
    return strcmp(verdict, "ok") == 0 || problem_set(&((struct store *)store)->error,
                                                     "it is damaged (%s)", escaped(verdict).text);
}

/* Reads only, so that a database that is refused stays as it was. */
static bool check(struct store *store, int64_t *format)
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
    return sql_each(store, "PRAGMA quick_check(1)", take_verdict, store, NO_VALUES);
}

static bool migrate(struct store *store, int64_t format)
{
    for (; migrations[format]; format++) {
        char stamp[128];
        snprintf(stamp, sizeof(stamp), "PRAGMA application_id = %d; PRAGMA user_version = %d",
                 APPLICATION_ID, (int)format + 1);
        if (!store_end(store, store_begin(store, true) && execute(store, migrations[format]) &&
                                  execute(store, stamp)))
            return false;
    }
    return true;
}

/* SQLite would let everyone read a new file, and so lock it. Its other files take this one's mode.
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
              fail_in_sqlite(store);
    if (ok) {
        sqlite3_busy_timeout(store->db, BUSY_TIMEOUT_MS);
        sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    }
    if (ok && check(store, &format) &&
        execute(store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; "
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
                                execute(store, stamp));
}

void store_close(struct store *store)
{
    if (!store)
        return;
    for (int i = 0; i < MOST_STATEMENTS; i++)
        sqlite3_finalize(store->kept[i].statement);
    sqlite3_close(store->db);
    free(store);
}
