/* Quota rules as rows, and the record of who changed them. */
#include <stdio.h>
#include <stdlib.h>

#include "broker/core/model/names.h"
#include "sql.h"

struct rule_list {
    struct store *store;
    struct rule *rules;
    size_t count, capacity;
};

static bool read_key(struct store *store, struct row *row, struct rule *rule)
{
    rule->scope = value_named(scope_names, next_text(row));
    rule->id = (uint32_t)next_integer(row);
    rule->field = value_named(field_names, next_text(row));
    return (rule->scope && rule->field) ||
           store_fail(store, "a quota has an unknown scope or field");
}

static bool read_rule(struct row *row, void *context)
{
    struct rule_list *list = context;
    if (list->count == list->capacity)
        return store_fail(list->store, "the quotas changed while they were read");
    struct rule *rule = &list->rules[list->count++];
    bool ok = read_key(list->store, row, rule);
    rule->value = next_integer(row);
    return ok;
}

bool store_load_rules(struct store *store, struct ledger *ledger)
{
    int64_t count = 0;
    if (!sql_integer(store, "SELECT count(*) FROM quotas", &count, NO_VALUES))
        return false;
    struct rule_list list = {store, calloc((size_t)count + 1, sizeof(struct rule)), 0,
                             (size_t)count};
    if (!list.rules)
        return store_fail(store, "out of memory");
    if (!sql_each(store, "SELECT scope, subject_id, field, value FROM quotas", read_rule, &list,
                  NO_VALUES)) {
        free(list.rules);
        return false;
    }
    qsort(list.rules, list.count, sizeof(*list.rules), rule_compare);
    ledger_set_rules(ledger, list.rules, list.count);
    return true;
}

bool store_change_rule(struct store *store, const struct rule_change *change)
{
    const struct rule *rule = &change->rule;
    struct value scope = text(scope_names[rule->scope]);
    struct value id = integer(rule->id);
    struct value field = text(field_names[rule->field]);

    bool ok =
        change->has_value
            ? sql_run(store, "INSERT OR REPLACE INTO quotas VALUES (?, ?, ?, ?)",
                      VALUES(scope, id, field, integer(rule->value)))
            : sql_run(store, "DELETE FROM quotas WHERE scope = ? AND subject_id = ? AND field = ?",
                      VALUES(scope, id, field));
    return ok && sql_run(store, "INSERT INTO quota_changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                         VALUES(integer(change->changed_ms), integer(change->by_uid),
                                text(change->by_user.text), scope, id, field,
                                integer_if(change->had_value, change->old_value),
                                integer_if(change->has_value, rule->value)));
}

struct change_reader {
    struct store *store;
    bool (*visit)(const struct rule_change *change, void *context);
    void *context;
};

static bool read_change(struct row *row, void *context)
{
    const struct change_reader *reader = context;
    struct rule_change change;
    change.changed_ms = next_integer(row);
    change.by_uid = (uint32_t)next_integer(row);
    snprintf(change.by_user.text, sizeof(change.by_user.text), "%s", next_text(row));
    if (!read_key(reader->store, row, &change.rule))
        return false;
    change.had_value = !next_is_null(row);
    change.old_value = next_integer(row);
    change.has_value = !next_is_null(row);
    change.rule.value = next_integer(row);
    return reader->visit(&change, reader->context);
}

bool store_each_rule_change(struct store *store, int64_t limit,
                            bool (*visit)(const struct rule_change *change, void *context),
                            void *context)
{
    return sql_each(store,
                    "SELECT changed_ms, by_uid, by_user, scope, subject_id, field, old_value, "
                    "new_value FROM quota_changes ORDER BY id DESC LIMIT ?",
                    read_change, &(struct change_reader){store, visit, context},
                    VALUES(integer(limit)));
}
