/* `quota apply`: replacing every policy with those in a file. */
#include <stdlib.h>

#include "apply_hosts.h"
#include "changes.h"
#include "client/cli/base/arguments.h"
#include "client/cli/base/errors.h"
#include "policy_file.h"
#include "subcommands.h"

static const char doc[] = "Make the policies equal to those in FILE, all or nothing.\v"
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
                          "  git show main:quotas.ini | gpubroker quota apply -";

int quota_apply_main(int argc, char **argv)
{
    struct hosts hosts = {0};
    bool dry_run = false;
    struct parser parser = {doc, "FILE", .max_operands = 1};
    add_flag(&parser, "dry-run", &dry_run, "Only show what would change; anyone may");
    add_hosts_options(&parser, &hosts);
    bool json = parse_arguments_and_json(&parser, argc, argv);
    const char *path = parser.operands[0];
    if (!path)
        usage_error("name the file to apply, or - for standard input");
    check_hosts_options(&hosts);
    if (hosts.count)
        return apply_on_hosts(&hosts, path, dry_run, json);

    struct policies policies = {0};
    struct problem problem;
    if (!read_policy_file(path, &policies, &problem)) {
        free(policies.items);
        return fail_input("%s", problem.text);
    }

    PB(ChangeQuotasRequest) request = PB_INIT(CHANGE_QUOTAS_REQUEST);
    request.set = policies_to_rules(policies.items, policies.count, &request.n_set);
    request.replace = true;
    request.dry_run = dry_run;
    int code = change_quotas(&request, json);
    free(request.set);
    free(policies.items);
    return code;
}
