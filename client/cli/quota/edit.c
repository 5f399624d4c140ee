/* `quota set` and `quota unset`. */
#include <stdlib.h>

#include "changes.h"
#include "client/cli/base/arguments.h"
#include "client/cli/base/errors.h"
#include "policy.h"
#include "subcommands.h"
#include "subject.h"

#define WHO "USER|@GROUP|--default"

enum {
    KEY_DEFAULT = FIRST_LONG_KEY,
    KEY_FIRST_FIELD, /* the other fields follow, in the order of `fields` */
};

struct edit {
    struct policy policy;
    bool json;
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

static void set_subject(struct argp_state *state, PB(Subject) *subject, const char *text)
{
    struct problem problem;
    if (subject->scope != PB_ENUM(SCOPE, UNSPECIFIED))
        usage_error(state, "%s is one too many: name a single " WHO,
                    quoted(text ? text : "--default").text);
    if (!text)
        *subject = default_subject();
    else if (!parse_subject(text, subject, &problem))
        exit(fail_input("%s", problem.text));
}

/* `text` is NULL for `unset`. */
static void set_field(struct policy *policy, size_t index, const char *text)
{
    const struct field *field = &fields[index];
    struct setting *setting = &policy->settings[index];
    struct problem problem;
    int64_t value = 0;
    if (text && !parse_value(field, text, &value, &problem))
        exit(fail_input("--%s: %s", field->option, problem.text));
    if (setting->is_set && setting->value != value)
        exit(fail_input("--%s is given twice, as %s and %s: give it once", field->option,
                        format_value(field, setting->value).text, format_value(field, value).text));
    *setting = (struct setting){.is_set = true, .value = value};
}

static void check_edit(struct argp_state *state, const struct policy *policy)
{
    struct problem problem;
    if (policy->subject.scope == PB_ENUM(SCOPE, UNSPECIFIED))
        usage_error(state, "say whose quota: " WHO);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (policy->settings[i].is_set &&
            !check_field_applies(&fields[i], &policy->subject, &problem))
            exit(fail_input("--%s: %s", fields[i].option, problem.text));
}

static error_t parse_edit(int key, char *text, struct argp_state *state)
{
    struct policy *policy = state->input;
    switch (key) {
    case KEY_DEFAULT:
    case ARGP_KEY_ARG:
        set_subject(state, &policy->subject, text);
        return 0;
    case ARGP_KEY_END:
        check_edit(state, policy);
        return 0;
    default:
        if (key < KEY_FIRST_FIELD || key >= KEY_FIRST_FIELD + FIELD_COUNT)
            return ARGP_ERR_UNKNOWN;
        set_field(policy, (size_t)(key - KEY_FIRST_FIELD), text);
        return 0;
    }
}

static struct edit parse_edit_arguments(int argc, char **argv, const char *doc, bool with_values)
{
    static const char *const placeholders[] = {
        [TYPE_SIZE] = "SIZE", [TYPE_TIME] = "TIME", [TYPE_NUMBER] = "N"};
    struct argp_option options[FIELD_COUNT + 2] = {
        [FIELD_COUNT] = {"default", KEY_DEFAULT, NULL, 0, "The default policy", FIELD_COUNT + 1},
    };
    /* argp sorts the options of a group by name, so each field is in a group of its own. */
    for (int i = 0; i < FIELD_COUNT; i++)
        options[i] = (struct argp_option){.name = fields[i].option,
                                          .key = KEY_FIRST_FIELD + i,
                                          .arg = with_values ? placeholders[fields[i].type] : NULL,
                                          .doc = fields[i].help,
                                          .group = i + 1};

    const struct argp argp = {
        .options = options, .parser = parse_edit, .args_doc = WHO, .doc = doc};
    struct edit edit = {0};
    edit.json = parse_arguments_and_json(&argp, argc, argv, &edit.policy);
    return edit;
}

int quota_set_main(int argc, char **argv)
{
    struct edit edit = parse_edit_arguments(argc, argv, set_doc, true);
    PB(ChangeQuotasRequest) request = PB_INIT(CHANGE_QUOTAS_REQUEST);
    request.set = policies_to_rules(&edit.policy, 1, &request.n_set);
    int code = request.n_set > 0
                   ? change_quotas(&request, edit.json)
                   : fail_input("say what to set, as in --mem 40G (see '%s --help')", argv[0]);
    free(request.set);
    return code;
}

int quota_unset_main(int argc, char **argv)
{
    struct edit edit = parse_edit_arguments(argc, argv, unset_doc, false);
    PB(ChangeQuotasRequest) request = PB_INIT(CHANGE_QUOTAS_REQUEST);
    request.unset = policies_to_rules(&edit.policy, 1, &request.n_unset);

    PB(Rule) everything = PB_INIT(RULE);
    everything.subject = &edit.policy.subject;
    if (request.n_unset == 0)
        request.unset[request.n_unset++] = &everything;

    int code = change_quotas(&request, edit.json);
    free(request.unset);
    return code;
}
