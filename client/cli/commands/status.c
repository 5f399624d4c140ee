/* `gpubroker status`: the cards, the leases and the queue. */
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

static const char doc[] = "Show the cards, who holds their memory, and who is waiting for it.\v"
                          "FREE is what a new request could get on that card now.\n"
                          "\n"
                          "Examples:\n"
                          "  gpubroker status\n"
                          "  gpubroker status --hosts gpu1,gpu2,gpu3\n"
                          "  gpubroker status --json | jq '.gpus[].available_bytes'";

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
    struct hosts hosts = {0};
    struct parser parser = {.doc = doc};
    add_hosts_options(&parser, &hosts);
    bool json = parse_arguments_and_json(&parser, argc, argv);
    check_hosts_options(&hosts);
    if (hosts.count)
        return status_on_hosts(&hosts, json);

    PB(GetStatusRequest) request = PB_INIT(GET_STATUS_REQUEST);
    PB(GetStatusReply) *status = call_broker("GetStatus", &request);
    int code = json ? print_json(status_json(status)) : print_status(status);
    pb_free(status);
    return code;
}
