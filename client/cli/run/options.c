#include "options.h"

#include "client/cli/run/supervise/supervise.h"

enum {
    KEY_LEASE = FIRST_LONG_KEY,
    KEY_MAX_MEM,
    KEY_LAZY,
    KEY_DETACH,
    KEY_LOG,
    KEY_MAX_PAUSE,
    KEY_GRACE,
    KEY_NO_PRELOAD,
    KEY_CONTAINER,
};

static const struct argp_option option_list[] = {
    {"max-mem", KEY_MAX_MEM, "SIZE", 0, "Grow past --mem up to this, while there is room", 1},
    {NULL, 0, NULL, 0, "The job:", 3},
    {"lazy", KEY_LAZY, NULL, 0, "Start at once, and wait for memory at the first use of CUDA", 0},
    {"lease", KEY_LEASE, "ID", 0, "Run in this reservation: in all of it, unless --mem is given",
     0},
    {"detach", KEY_DETACH, NULL, 0, "Print the lease's id, and go on in the background", 0},
    {"log", KEY_LOG, "FILE", 0, "Where a detached job's output goes (default: gpubroker-ID.log)",
     0},
    {"max-pause", KEY_MAX_PAUSE, "TIME", 0,
     "How long an allocation may wait to grow, or for memory that an outsider has taken", 0},
    {"grace", KEY_GRACE, "TIME", 0, "How long processes get to end by themselves (default: 10s)",
     0},
    {"container", KEY_CONTAINER, NULL, 0,
     "Hold and cap the Docker, Podman or Apptainer container that it starts", 0},
    {"no-preload", KEY_NO_PRELOAD, NULL, 0, "Count and queue the job, but neither hold nor cap it",
     0},
    {0},
};

static const char doc[] =
    "Wait for GPU memory, then run a command that is sure to get it, and can take no more.\v"
    "With no --mem, or --mem auto, the size is learned from your earlier runs of the command.\n"
    "\n"
    "Examples:\n"
    "  gpubroker run -- python train.py\n"
    "  gpubroker run --mem 20G -- python train.py\n"
    "  gpubroker run --mem 8G --max-mem 20G -- python serve.py\n"
    "  gpubroker run --gpus 4 --mem 10G --time 8h -- torchrun train.py\n"
    "  gpubroker run --mem 14G,9G --no-wait -- python train.py\n"
    "  gpubroker run --mem 6G --name sweep --detach -- python train.py --lr 0.01\n"
    "\n"
    "It exits as the command did, or with 124 if its time ran out. Otherwise:\n"
    "64 bad usage, 69 no broker, 75 not now, 77 refused, 126 or 127 cannot be run.";

static void check_max_mem(const struct run_options *options, const struct argp_state *state)
{
    const PB(AcquireRequest) *message = &options->request.message;
    if (options->request.exclusive)
        usage_error(state, "--exclusive takes whole cards, so it cannot go with --max-mem");
    if (message->unheld)
        usage_error(state, "nothing caps a job with --no-preload: leave out --max-mem");
    for (size_t i = 0; i < message->n_bytes; i++)
        if (message->bytes[i] > message->max_bytes)
            usage_error(state, "--max-mem %s is less than --mem %s: make it at least as large",
                        format_size_exact((int64_t)message->max_bytes).text,
                        format_size_exact((int64_t)message->bytes[i]).text);
}

static void check_options(const struct run_options *options, const struct argp_state *state)
{
    if (options->log_path && !options->detach)
        usage_error(state, "--log is for a detached job: add --detach, or redirect with >");
    if (options->lazy && options->request.message.unheld)
        usage_error(state, "--lazy needs the preload library to see the first use of CUDA: leave "
                           "out --lazy or --no-preload");
    if (options->lazy && options->detach)
        usage_error(state, "a --lazy job has no lease id for --detach to print: start it with "
                           "nohup and & instead");
    if (options->container && options->request.message.unheld)
        usage_error(state,
                    "--container brings the preload library in, so it cannot go with --no-preload");
    if (options->container && options->lazy)
        usage_error(
            state,
            "a container is given its lease as it starts, so --container cannot go with --lazy");
    if (options->max_mem_text)
        check_max_mem(options, state);
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct run_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->request;
        return 0;
    case KEY_LEASE:
        options->request.message.parent_id = lease_id_argument(text);
        return 0;
    case KEY_MAX_MEM:
        options->max_mem_text = text;
        options->request.message.max_bytes = (uint64_t)size_argument("--max-mem", text);
        return 0;
    case KEY_LAZY:
        options->lazy = true;
        return 0;
    case KEY_DETACH:
        options->detach = true;
        return 0;
    case KEY_LOG:
        options->log_path = text;
        return 0;
    case KEY_MAX_PAUSE:
        options->max_pause_ms = duration_argument("--max-pause", text);
        return 0;
    case KEY_GRACE:
        options->grace_ms = grace_argument(text);
        return 0;
    case KEY_NO_PRELOAD:
        options->request.message.unheld = true;
        return 0;
    case KEY_CONTAINER:
        options->container = true;
        return 0;
    case ARGP_KEY_ARG:
        options->command = state->argv + state->next - 1;
        state->next = state->argc;
        return 0;
    case ARGP_KEY_NO_ARGS:
        usage_error(state, "say what to run: %s -- python train.py", state->name);
    case ARGP_KEY_END:
        check_options(options, state);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

void parse_run_options(int argc, char **argv, struct run_options *options)
{
    static const struct argp_child children[] = {{.argp = &request_argp}, {0}};
    static const struct argp argp = {
        option_list, parse_option, "-- COMMAND...", doc, children, 0, 0};
    *options = (struct run_options){
        .request.message = PB_INIT(ACQUIRE_REQUEST),
        .max_pause_ms = -1,
        .grace_ms = DEFAULT_GRACE_MS,
    };
    options->request.message.kind = PB_ENUM(KIND, JOB);
    parse_arguments(&argp, ARGP_IN_ORDER, argc, argv, options);
}
