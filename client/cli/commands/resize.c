/* `gpubroker resize`: changing the size of a granted lease. */
#include <inttypes.h>

#include "client/cli/base/call.h"
#include "client/cli/base/errors.h"
#include "client/cli/run/request/request.h"
#include "client/cli/views/announcements.h"
#include "client/cli/views/lease.h"
#include "commands.h"

struct resize {
    PB(ResizeRequest) message;
    uint64_t bytes[MAX_LEASE_GPUS];
};

static const char doc[] =
    "Change the size of a running job or a reservation.\v"
    "Give one size for all of its cards, or one for each. It can go up as far as your quota and "
    "what is available now allow, and down to what is in use. It does not wait.\n"
    "\n"
    "Examples:\n"
    "  gpubroker resize 17 30G\n"
    "  gpubroker resize 18 14G,9G";

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct resize *resize = state->input;
    switch (key) {
    case ARGP_KEY_ARG:
        if (state->arg_num == 0)
            resize->message.lease_id = lease_id_argument(text);
        else if (state->arg_num == 1)
            resize->message.n_bytes = sizes_argument("resize", text, resize->bytes);
        else
            return ARGP_ERR_UNKNOWN;
        return 0;
    case ARGP_KEY_END:
        if (!resize->message.n_bytes)
            usage_error(state, "give a lease's id and its new size: %s 17 30G", state->name);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

int resize_main(int argc, char **argv)
{
    static const struct argp argp = {NULL, parse_option, "ID SIZE[,SIZE...]", doc, 0, 0, 0};
    struct resize resize = {.message = PB_INIT(RESIZE_REQUEST)};
    resize.message.bytes = resize.bytes;
    bool json = parse_arguments_and_json(&argp, argc, argv, &resize);

    PB(Lease) *lease = call_broker("Resize", &resize.message);
    int code = EX_OK;
    if (json)
        code = print_json(lease_json(lease));
    else
        complain("lease %" PRIu64 " is now %s", lease->id, describe_cards(lease).text);
    pb_free(lease);
    return code;
}
