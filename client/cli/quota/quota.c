#include "quota.h"

#include "client/cli/base/dispatch.h"
#include "subcommands.h"

static const struct command subcommands[] = {
    {"show", quota_show_main, "Show a user's limits, where they come from, and what is in use"},
    {"list", quota_list_main, "Show every policy"},
    {"set", quota_set_main, "Set limits for a user, a group or the default"},
    {"unset", quota_unset_main, "Remove a policy, or some of its fields"},
    {"export", quota_export_main, "Write every policy as an INI file"},
    {"apply", quota_apply_main, "Make the policies equal to such a file"},
    {"history", quota_history_main, "Show who changed which quota, and when"},
    {0},
};

static const char doc[] =
    "Show and change how much each user may hold. Only admins can change it.\v"
    "Field by field, a user's own value wins, then the most generous of their\n"
    "groups', then the default.\n"
    "\n"
    "Examples:\n"
    "  gpubroker quota show\n"
    "  gpubroker quota set --default --mem 40G --time 2d\n"
    "  gpubroker quota export > quotas.ini";

int quota_main(int argc, char **argv)
{
    return dispatch(subcommands, doc, argc, argv);
}
