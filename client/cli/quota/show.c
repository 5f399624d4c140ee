/* `quota show`: one user's limits, and how much of each is in use. */
#include <stdlib.h>

#include "client/cli/base/arguments.h"
#include "client/cli/base/call.h"
#include "client/cli/base/errors.h"
#include "client/cli/output/table.h"
#include "client/cli/output/terminal.h"
#include "field.h"
#include "subcommands.h"
#include "subject.h"

static uint32_t user_argument(const char *text)
{
    PB(Subject) subject;
    struct problem problem;
    if (!parse_subject(text, &subject, &problem))
        exit(fail_input("%s", problem.text));
    if (subject.scope != PB_ENUM(SCOPE, USER))
        exit(fail_input("%s is a group: name one of its members, or see 'gpubroker quota list'",
                        quoted(text).text));
    return subject.id;
}

static const char doc[] =
    "Show your limits or USER's, where each comes from, and how much is in use.\v"
    "Examples:\n"
    "  gpubroker quota show\n"
    "  gpubroker quota show alice --json";

static const struct column limit_columns[] = {
    {"FIELD", 0}, {"LIMIT", COLUMN_RIGHT}, {"IN USE", COLUMN_RIGHT}, {"FROM", COLUMN_TRUNCATED},
    {0},
};

static bool is_countable(const struct field *field)
{
    return field->type == TYPE_SIZE || field->id == PB_ENUM(FIELD, LEASES) ||
           field->id == PB_ENUM(FIELD, QUEUED);
}

static void add_limit(struct table *table, const PB(GetQuotaReply__Limit) *limit)
{
    const PB(Rule) *rule = limit->rule;
    const struct field *field = field_by_id(rule->field);

    table_add_row(table);
    table_add_text(table, field->key);
    table_add_text(table, format_value(field, rule->value).text);
    if (!is_countable(field))
        table_add_text(table, "");
    else if (field->type == TYPE_SIZE)
        table_add_text(table, format_size_up(limit->in_use).text);
    else
        table_add_text(table, format_value(field, limit->in_use).text);
    if (is_countable(field) && limit->in_use >= rule->value)
        table_style_cell(table, STYLE_RED);
    table_add_text(table, rule->subject ? describe_subject(rule->subject).text : "built in");
}

static int print_quota(const PB(GetQuotaReply) *quota)
{
    print_wrapped(0, NULL, "Quota of %s", escaped(quota->user).text);
    struct table *table = table_new(limit_columns);
    for (size_t i = 0; i < quota->n_limits; i++)
        add_limit(table, quota->limits[i]);
    table_print_and_free(table);

    if (quota->outside_bytes) {
        putchar('\n');
        print_wrapped(0, NULL, "Of the memory in use, %s is held outside the broker.",
                      format_size_up((int64_t)quota->outside_bytes).text);
    }
    return EX_OK;
}

static json_t *limit_json(const PB(GetQuotaReply__Limit) *limit)
{
    const struct field *field = field_by_id(limit->rule->field);
    const struct json_member members[] = {
        {"field", json_string(field->json_key)},
        {"value", value_json(limit->rule->value)},
        {"in_use", is_countable(field) ? json_integer(limit->in_use) : json_null()},
        {"from", subject_json(limit->rule->subject)},
        {0},
    };
    return object_json(members);
}

static json_t *quota_json(const PB(GetQuotaReply) *quota)
{
    json_t *limits = json_array();
    for (size_t i = 0; i < quota->n_limits; i++)
        append_json(limits, limit_json(quota->limits[i]));

    const struct json_member members[] = {
        {"user", text_json(quota->user)},
        {"uid", json_integer(quota->uid)},
        {"limits", limits},
        {"outside_bytes", unsigned_json(quota->outside_bytes)},
        {0},
    };
    return object_json(members);
}

int quota_show_main(int argc, char **argv)
{
    struct parser parser = {doc, "[USER]", .max_operands = 1};
    bool json = parse_arguments_and_json(&parser, argc, argv);

    PB(GetQuotaRequest) request = PB_INIT(GET_QUOTA_REQUEST);
    if (parser.operands[0]) {
        request.who_case = GPUBROKER__V1__GET_QUOTA_REQUEST__WHO_UID;
        request.uid = user_argument(parser.operands[0]);
    }
    PB(GetQuotaReply) *quota = call_broker("GetQuota", &request);
    int code = json ? print_json(quota_json(quota)) : print_quota(quota);
    pb_free(quota);
    return code;
}
