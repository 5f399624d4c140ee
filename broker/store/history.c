/* Pruning the history, a few rows at a time. */
#include "sql.h"

enum {
    ROWS_PER_STEP = 500
};

static bool delete_some(struct store *store, bool *more, const char *sql,
                        const struct value *values, size_t count)
{
    bool ok = sql_run(store, sql, values, count);
    *more |= ok && sqlite3_changes(store->db) == ROWS_PER_STEP;
    return ok;
}

bool store_prune_before(struct store *store, int64_t before_ms, bool *more)
{
    return delete_some(store, more,
                       "DELETE FROM leases WHERE id IN "
                       "(SELECT id FROM leases WHERE ended_ms < ? LIMIT ?)",
                       VALUES(integer(before_ms), integer(ROWS_PER_STEP))) &&
           delete_some(store, more,
                       "DELETE FROM peaks WHERE (uid, key, age) IN "
                       "(SELECT uid, key, age FROM peaks WHERE ended_ms < ? LIMIT ?)",
                       VALUES(integer(before_ms), integer(ROWS_PER_STEP)));
}

struct pruning {
    struct store *store;
    bool *more;
};

static bool prune_user(struct row *row, void *context)
{
    const struct pruning *pruning = context;
    return delete_some(
        pruning->store, pruning->more,
        "DELETE FROM leases WHERE id IN (SELECT id FROM leases INDEXED BY leases_fleeting "
        "WHERE uid = ? AND ended_ms - submitted_ms < 1000 ORDER BY id DESC LIMIT ? OFFSET ?)",
        VALUES(integer(next_integer(row)), integer(ROWS_PER_STEP), integer(MAX_BRIEF_PER_USER)));
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is written through `struct pruning`. */
bool store_prune_brief(struct store *store, uint64_t after_id, bool *more)
{
    return sql_each(store, "SELECT uid FROM leases NOT INDEXED WHERE id > ? GROUP BY uid",
                    prune_user, &(struct pruning){store, more}, VALUES(integer((int64_t)after_id)));
}
