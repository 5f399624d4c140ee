#include "client/cli/base/arguments.h"
#include "client/cli/base/call.h"
#include "client/cli/base/errors.h"
#include "client/cli/hosts/hosts.h"
#include "client/cli/output/terminal.h"
#include "client/cli/output/usage_bar.h"
#include "client/cli/views/holders.h"
#include "client/cli/views/machine.h"
#include "commands.h"
#include "proto/values/text.h"
#include "status_hosts.h"

struct status_options {
    struct hosts hosts;
    bool json;
};

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct status_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->hosts;
        return 0;
    case KEY_JSON:
        options->json = true;
        return 0;
    case ARGP_KEY_ARG:
        unexpected_argument(state, text);
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp status_argp = {
    .options = json_only_option_list,
    .parser = parse_option,
    .children = hosts_argp_children,
    .doc = "Show the cards, who holds their memory, and who is waiting for it.\v"
           "FREE is what a new request could get on that card now.\n"
           "\n"
           "Examples:\n"
           "  gpubroker status\n"
           "  gpubroker status --hosts gpu1,gpu2,gpu3\n"
           "  gpubroker status --json | jq '.gpus[].available_bytes'",
};

static int print_status(const PB(GetStatusReply) *status)
{
    print_wrapped(0, NULL, "Cards of %s", escaped(status->host).text);
    print_gpus(status, BAR_CELLS);
    print_wrapped(BAR_COLUMN, STYLE_DIM, "%s", usage_bar_legend(false).text);
    print_leases("Leases", status->leases, status->n_leases, status->now_unix_ms);
    print_outsiders(status->outsiders, status->n_outsiders);
    print_queue(status);
    if (status->n_leases + status->n_queue == 0)
        printf("\nNo leases, and nobody is waiting.\n");
    return EX_OK;
}

int status_main(int argc, char **argv)
{
    struct status_options options = {0};
    parse_arguments(&status_argp, 0, argc, argv, &options);
    if (options.hosts.count)
        return status_on_hosts(&options.hosts, options.json);

    PB(GetStatusRequest) request = PB_INIT(GET_STATUS_REQUEST);
    PB(GetStatusReply) *status = ask("GetStatus", &request);
    int code = options.json ? print_json(status_json(status)) : print_status(status);
    pb_free(status);
    return code;
}
