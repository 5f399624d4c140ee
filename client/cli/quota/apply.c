/* `quota apply`: replacing every policy with those in a file. */
#include <stdlib.h>

#include "apply_hosts.h"
#include "changes.h"
#include "client/cli/base/arguments.h"
#include "client/cli/base/errors.h"
#include "policy_file.h"
#include "subcommands.h"

enum {
    KEY_DRY_RUN = FIRST_LONG_KEY
};

struct apply_options {
    const char *path;
    struct hosts hosts;
    bool dry_run;
};

static error_t parse_apply(int key, char *text, struct argp_state *state)
{
    struct apply_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->hosts;
        return 0;
    case KEY_DRY_RUN:
        options->dry_run = true;
        return 0;
    case ARGP_KEY_ARG:
        if (state->arg_num > 0)
            return ARGP_ERR_UNKNOWN;
        options->path = text;
        return 0;
    case ARGP_KEY_NO_ARGS:
        usage_error(state, "name the file to apply, or - for standard input");
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp_option apply_option_list[] = {
    {"dry-run", KEY_DRY_RUN, NULL, 0, "Only show what would change; anyone may", 0},
    {0},
};

static const struct argp apply_argp = {
    .options = apply_option_list,
    .parser = parse_apply,
    .children = (const struct argp_child[]){{.argp = &hosts_argp}, {0}},
    .args_doc = "FILE",
    .doc = "Make the policies equal to those in FILE, all or nothing.\v"
           "Whatever the file does not have is removed. It looks like this:\n"
           "  [default]\n"
           "  mem = 40G\n"
           "  [group vision]\n"
           "  group_mem = 160G\n"
           "  [user alice]\n"
           "  mem = unlimited\n"
           "\n"
           "Examples:\n"
           "  gpubroker quota apply quotas.ini --dry-run\n"
           "  gpubroker quota apply quotas.ini --hosts gpu1,gpu2\n"
           "  git show main:quotas.ini | gpubroker quota apply -",
};

int quota_apply_main(int argc, char **argv)
{
    struct apply_options options = {0};
    bool json = parse_arguments_and_json(&apply_argp, argc, argv, &options);
    if (options.hosts.count)
        return apply_on_hosts(&options.hosts, options.path, options.dry_run, json);

    struct policies policies = {0};
    struct problem problem;
    if (!read_policy_file(options.path, &policies, &problem)) {
        free(policies.items);
        return fail_input("%s", problem.text);
    }

    PB(ChangeQuotasRequest) request = PB_INIT(CHANGE_QUOTAS_REQUEST);
    request.set = policies_to_rules(policies.items, policies.count, &request.n_set);
    request.replace = true;
    request.dry_run = options.dry_run;
    int code = change_quotas(&request, json);
    free(request.set);
    free(policies.items);
    return code;
}
