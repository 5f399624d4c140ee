/* `quota set` and `quota unset`. */
#include <stdlib.h>

#include "changes.h"
#include "client/cli/base/arguments.h"
#include "client/cli/base/errors.h"
#include "policy.h"
#include "subcommands.h"
#include "subject.h"

#define WHO "USER|@GROUP|--default"

/* The target of one field's option. */
struct field_option {
    const struct field *field;
    struct setting *setting;
};

static const char set_doc[] =
    "Set limits for a user, for each member of a group, or for everyone else.\v"
    "Fields that are not named stay as they are. Each but --weight can be\n"
    "'unlimited'. Lowering a limit ends no lease.\n"
    "\n"
    "Examples:\n"
    "  gpubroker quota set --default --mem 40G --leases 4 --time 2d\n"
    "  gpubroker quota set @vision --mem 80G --group-mem 160G\n"
    "  gpubroker quota set alice --time unlimited --weight 2";

static const char unset_doc[] =
    "Remove the named fields of a policy, or with none named, all of it.\v"
    "What the user's groups or the default say then applies again.\n"
    "\n"
    "Examples:\n"
    "  gpubroker quota unset alice\n"
    "  gpubroker quota unset @vision --group-mem";

/* `text` is NULL for --default. */
static void set_subject(char *text, void *target)
{
    PB(Subject) *subject = target;
    struct problem problem;
    if (subject->scope != PB_ENUM(SCOPE, UNSPECIFIED))
        usage_error("%s is one too many: name a single " WHO,
                    quoted(text ? text : "--default").text);
    if (!text)
        *subject = default_subject();
    else if (!parse_subject(text, subject, &problem))
        exit(fail_input("%s", problem.text));
}

/* `text` is NULL for `unset`. */
static void set_field(char *text, void *target)
{
    const struct field *field = ((struct field_option *)target)->field;
    struct setting *setting = ((struct field_option *)target)->setting;
    struct problem problem;
    int64_t value = 0;
    if (text && !parse_value(field, text, &value, &problem))
        exit(fail_input("--%s: %s", field->option, problem.text));
    if (setting->is_set && setting->value != value)
        exit(fail_input("--%s is given twice, as %s and %s: give it once", field->option,
                        format_value(field, setting->value).text, format_value(field, value).text));
    *setting = (struct setting){.is_set = true, .value = value};
}

static void check_edit(const struct policy *policy)
{
    struct problem problem;
    if (policy->subject.scope == PB_ENUM(SCOPE, UNSPECIFIED))
        usage_error("say whose quota: " WHO);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (policy->settings[i].is_set &&
            !check_field_applies(&fields[i], &policy->subject, &problem))
            exit(fail_input("--%s: %s", fields[i].option, problem.text));
}

/* Returns whether --json was given. */
static bool parse_policy(int argc, char **argv, const char *doc, bool with_values,
                         struct policy *policy)
{
    static const char *const placeholders[] = {
        [TYPE_SIZE] = "SIZE", [TYPE_TIME] = "TIME", [TYPE_NUMBER] = "N"};
    struct parser parser = {doc, WHO, .max_operands = ANY_NUMBER};
    struct field_option targets[FIELD_COUNT];
    /* argp sorts the options of a group by name, so each field is in a group of its own. */
    for (int i = 0; i < FIELD_COUNT; i++) {
        const char *placeholder = with_values ? placeholders[fields[i].type] : NULL;
        targets[i] = (struct field_option){&fields[i], &policy->settings[i]};
        add_option(&parser, fields[i].option, placeholder, set_field, &targets[i], fields[i].help)
            ->group = i + 1;
    }
    add_option(&parser, "default", NULL, set_subject, &policy->subject, "The default policy")
        ->group = FIELD_COUNT + 1;
    bool json = parse_arguments_and_json(&parser, argc, argv);

    for (char **name = parser.operands; *name; name++)
        set_subject(*name, &policy->subject);
    check_edit(policy);
    return json;
}

int quota_set_main(int argc, char **argv)
{
    struct policy policy = {0};
    bool json = parse_policy(argc, argv, set_doc, true, &policy);
    PB(ChangeQuotasRequest) request = PB_INIT(CHANGE_QUOTAS_REQUEST);
    request.set = policies_to_rules(&policy, 1, &request.n_set);
    int code = request.n_set > 0
                   ? change_quotas(&request, json)
                   : fail_input("say what to set, as in --mem 40G (see '%s --help')", argv[0]);
    free(request.set);
    return code;
}

int quota_unset_main(int argc, char **argv)
{
    struct policy policy = {0};
    bool json = parse_policy(argc, argv, unset_doc, false, &policy);
    PB(ChangeQuotasRequest) request = PB_INIT(CHANGE_QUOTAS_REQUEST);
    request.unset = policies_to_rules(&policy, 1, &request.n_unset);

    PB(Rule) everything = PB_INIT(RULE);
    everything.subject = &policy.subject;
    if (request.n_unset == 0)
        request.unset[request.n_unset++] = &everything;

    int code = change_quotas(&request, json);
    free(request.unset);
    return code;
}
