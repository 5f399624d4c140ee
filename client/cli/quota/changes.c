#include "changes.h"

#include "client/cli/base/arguments.h"
#include "client/cli/base/call.h"
#include "client/cli/base/errors.h"
#include "client/cli/base/times.h"
#include "client/cli/output/table.h"
#include "field.h"
#include "subcommands.h"
#include "subject.h"

static void parse_limit(char *text, void *limit)
{
    *(uint32_t *)limit = (uint32_t)integer_argument("--limit", text, 1, MAX_HISTORY_ROWS);
}

static const char history_doc[] = "Show who changed which quota, and when, newest first.\v"
                                  "Examples:\n"
                                  "  gpubroker quota history\n"
                                  "  gpubroker quota history --limit 1000 --json";

static const struct column change_columns[] = {
    {"WHEN", COLUMN_OPTIONAL}, {"BY", COLUMN_OPTIONAL}, {"POLICY", 0}, {"FIELD", 0},
    {"BEFORE", COLUMN_RIGHT},  {"AFTER", COLUMN_RIGHT}, {0},
};

static void print_changes(const PB(QuotaChanges) *changes, bool with_authors)
{
    struct table *table = table_new(change_columns);
    for (size_t i = 0; i < changes->n_changes; i++) {
        const PB(QuotaChanges__Change) *change = changes->changes[i];
        const struct field *field = field_by_id(change->field);
        table_add_row(table);
        table_add_text(table, with_authors ? format_time(change->unix_ms).text : "");
        table_add_text(table, with_authors ? escaped(change->by_user).text : "");
        table_add_text(table, describe_subject(change->subject).text);
        table_add_text(table, field->key);
        table_add_text(table,
                       change->before_case ? format_value(field, change->old_value).text : "-");
        table_add_text(table,
                       change->after_case ? format_value(field, change->new_value).text : "-");
    }
    table_print_and_free(table);
}

static json_t *change_json(const PB(QuotaChanges__Change) *change, bool with_author)
{
    const struct json_member what[] = {
        {"field", json_string(field_by_id(change->field)->json_key)},
        {"before", change->before_case ? value_json(change->old_value) : json_null()},
        {"after", change->after_case ? value_json(change->new_value) : json_null()},
        {0},
    };
    json_t *object = extend_json(subject_json(change->subject), what);
    if (!with_author)
        return object;

    const struct json_member author[] = {
        {"unix_ms", json_integer(change->unix_ms)},
        {"by_user", text_json(change->by_user)},
        {"by_uid", json_integer(change->by_uid)},
        {0},
    };
    return extend_json(object, author);
}

static json_t *changes_json(const PB(QuotaChanges) *changes, bool with_authors)
{
    json_t *array = json_array();
    for (size_t i = 0; i < changes->n_changes; i++)
        append_json(array, change_json(changes->changes[i], with_authors));
    return object_json((const struct json_member[]){{"changes", array}, {0}});
}

int change_quotas(const PB(ChangeQuotasRequest) *request, bool json)
{
    PB(QuotaChanges) *changes = call_broker("ChangeQuotas", request);
    size_t count = changes->n_changes;
    if (json) {
        const struct json_member outcome[] = {{"dry_run", json_boolean(request->dry_run)}, {0}};
        print_json(extend_json(changes_json(changes, false), outcome));
    } else if (count == 0) {
        puts("Nothing to change.");
    } else {
        print_changes(changes, false);
        if (request->dry_run)
            printf("\nA dry run: %zu change%s would be made.\n", count, count == 1 ? "" : "s");
    }
    pb_free(changes);
    return EX_OK;
}

int quota_history_main(int argc, char **argv)
{
    PB(GetQuotaHistoryRequest) request = PB_INIT(GET_QUOTA_HISTORY_REQUEST);
    request.limit = DEFAULT_HISTORY_ROWS;
    struct parser parser = {.doc = history_doc};
    add_option(&parser, "limit", "N", parse_limit, &request.limit, "Show the newest N (default 50)")
        ->key = 'n';
    bool json = parse_arguments_and_json(&parser, argc, argv);

    PB(QuotaChanges) *changes = call_broker("GetQuotaHistory", &request);
    if (json)
        print_json(changes_json(changes, true));
    else if (changes->n_changes == 0)
        puts("No quota has been changed yet.");
    else
        print_changes(changes, true);
    pb_free(changes);
    return EX_OK;
}
