/* `gpubroker resize`: changing the size of a granted lease. */
#include <inttypes.h>

#include "client/cli/base/call.h"
#include "client/cli/base/errors.h"
#include "client/cli/run/request/request.h"
#include "client/cli/views/announcements.h"
#include "client/cli/views/lease.h"
#include "commands.h"
#include "proto/values/text.h"

static const char doc[] =
    "Change the size of a running job or a reservation.\v"
    "Give one size for all of its cards, or one for each. It can go up as far as your quota and "
    "what is available now allow, and down to what is in use. It does not wait.\n"
    "\n"
    "Examples:\n"
    "  gpubroker resize 17 30G\n"
    "  gpubroker resize 18 14G,9G";

int resize_main(int argc, char **argv)
{
    struct parser parser = {doc, "ID SIZE[,SIZE...]", .max_operands = ANY_NUMBER};
    bool json = parse_arguments_and_json(&parser, argc, argv);
    char **operands = parser.operands;

    uint64_t bytes[MAX_LEASE_GPUS];
    PB(ResizeRequest) request = PB_INIT(RESIZE_REQUEST);
    request.lease_id = operands[0] ? lease_id_argument(operands[0]) : 0;
    if (!operands[0] || !operands[1])
        usage_error("give a lease's id and its new size: %s 17 30G", argv[0]);
    request.bytes = bytes;
    request.n_bytes = sizes_argument("resize", operands[1], bytes);
    /* This is checked last, so that "30 G" is told how to write a size. */
    if (operands[2])
        usage_error("unexpected argument %s", quoted(operands[2]).text);

    PB(Lease) *lease = call_broker("Resize", &request);
    if (json)
        print_json(lease_json(lease));
    else
        complain("lease %" PRIu64 " is now %s", lease->id, describe_cards(lease).text);
    pb_free(lease);
    return EX_OK;
}
