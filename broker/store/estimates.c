/* The runs that sizes are learned from, as rows and back. */
#include "sql.h"

static bool read_run(struct row *row, void *context)
{
    struct estimate *estimate = context;
    struct past_run *run = &estimate->runs[estimate->run_count++];
    run->lease_bytes = next_integer(row);
    run->peak_bytes = next_integer(row);
    run->next_bytes = next_integer(row);
    run->needed_bytes = next_integer(row);
    run->ended_ms = next_integer(row);
    return true;
}

static bool recall(struct store *store, struct estimate *estimate)
{
    if (estimate->recalled)
        return true;
    estimate->run_count = 0;
    estimate->recalled = sql_each(
        store,
        "SELECT lease_bytes, peak_bytes, next_bytes, needed_bytes, ended_ms FROM peaks "
        "WHERE uid = ? AND key = ? ORDER BY age LIMIT ?",
        read_run, estimate,
        VALUES(integer(estimate->name.uid), text(estimate->name.key), integer(REMEMBERED_RUNS)));
    return estimate->recalled;
}

bool store_recall_estimates(struct store *store, struct ledger *ledger,
                            const struct request *request)
{
    for (enum key_kind key = 0; key < KEY_COUNT; key++) {
        if (!request->keys[key][0])
            continue;
        struct estimate *estimate = ledger_estimate(ledger, request->uid, request->keys[key]);
        if (!estimate)
            return store_fail(store, "out of memory");
        if (!recall(store, estimate))
            return false;
    }
    return true;
}

bool store_save_estimate(struct store *store, const struct estimate *estimate)
{
    bool ok = true;
    for (int age = 0; ok && age < estimate->run_count; age++) {
        const struct past_run *run = &estimate->runs[age];
        ok = sql_run(store, "INSERT OR REPLACE INTO peaks VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                     VALUES(integer(estimate->name.uid), text(estimate->name.key), integer(age),
                            integer(run->lease_bytes), integer(run->peak_bytes),
                            integer(run->next_bytes), integer(run->needed_bytes),
                            integer(run->ended_ms)));
    }
    return ok;
}
