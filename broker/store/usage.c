/* Leases as far as accounting needs them, which is much cheaper to read than their records. */
#include "broker/core/model/names.h"
#include "sql.h"

struct usage_reader {
    usage_fn *visit;
    void *context;
};

static bool read_usage(struct row *row, void *context)
{
    const struct usage_reader *reader = context;
    struct usage_row usage;
    usage.id = (uint64_t)next_integer(row);
    usage.uid = (uint32_t)next_integer(row);
    usage.user = next_text(row);
    usage.kind = value_named(kind_names, next_text(row));
    usage.outcome = value_named(outcome_names, next_text(row));
    usage.has_parent = next_integer(row);
    usage.submitted_ms = next_integer(row);
    usage.granted_ms = next_integer(row);
    usage.ended_ms = next_integer(row);
    usage.meter.leased_mib_s = (double)next_integer(row);
    usage.meter.used_mib_s = (double)next_integer(row);
    usage.meter.until_ms = next_integer(row);
    return reader->visit(&usage, reader->context);
}

bool store_each_usage(struct store *store, const struct search *search, usage_fn *visit,
                      void *context)
{
    return sql_each(store,
                    "SELECT id, uid, user, kind, outcome, parent_id IS NOT NULL, submitted_ms, "
                    "granted_ms, ended_ms, leased_mib_s, used_mib_s, metered_ms "
                    "FROM leases WHERE " SEARCH_TERMS " ORDER BY id DESC",
                    read_usage, &(struct usage_reader){visit, context},
                    VALUES(SEARCH_VALUES(search)));
}
