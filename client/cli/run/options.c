#include "options.h"

#include "client/cli/run/supervise/supervise.h"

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

static void check_max_mem(const struct run_options *options)
{
    const PB(AcquireRequest) *message = &options->request.message;
    if (options->request.exclusive)
        usage_error("--exclusive takes whole cards, so it cannot go with --max-mem");
    if (message->unheld)
        usage_error("nothing caps a job with --no-preload: leave out --max-mem");
    for (size_t i = 0; i < message->n_bytes; i++)
        if (message->bytes[i] > message->max_bytes)
            usage_error("--max-mem %s is less than --mem %s: make it at least as large",
                        format_size_exact((int64_t)message->max_bytes).text,
                        format_size_exact((int64_t)message->bytes[i]).text);
}

static void check_options(const struct run_options *options)
{
    if (options->log_path && !options->detach)
        usage_error("--log is for a detached job: add --detach, or redirect with >");
    if (options->lazy && options->request.message.unheld)
        usage_error("--lazy needs the preload library to see the first use of CUDA: leave "
                    "out --lazy or --no-preload");
    if (options->lazy && options->detach)
        usage_error("a --lazy job has no lease id for --detach to print: start it with "
                    "nohup and & instead");
    if (options->container && options->request.message.unheld)
        usage_error("--container brings the preload library in, so it cannot go with --no-preload");
    if (options->container && options->lazy)
        usage_error(
            "a container is given its lease as it starts, so --container cannot go with --lazy");
    if (options->max_mem_text)
        check_max_mem(options);
}

static void parse_lease(char *text, void *id)
{
    *(uint64_t *)id = lease_id_argument(text);
}

static void parse_max_mem(char *text, void *target)
{
    struct run_options *options = target;
    options->max_mem_text = text;
    options->request.message.max_bytes = (uint64_t)size_argument("--max-mem", text);
}

static void parse_max_pause(char *text, void *ms)
{
    *(int64_t *)ms = duration_argument("--max-pause", text);
}

void parse_run_options(int argc, char **argv, struct run_options *options)
{
    *options = (struct run_options){.max_pause_ms = -1, .grace_ms = DEFAULT_GRACE_MS};
    PB(AcquireRequest) *message = &options->request.message;
    bool no_preload = false;

    struct parser parser = {doc, "-- COMMAND...", ANY_NUMBER, .stops_at_operand = true};
    add_request_options(&parser, &options->request, PB_ENUM(KIND, JOB));
    add_option(&parser, "max-mem", "SIZE", parse_max_mem, options,
               "Grow past --mem up to this ceiling, while memory is free")
        ->group = 1;
    add_heading(&parser, 3, "The job:");
    add_flag(&parser, "lazy", &options->lazy,
             "Start at once, and wait for memory at the first use of CUDA");
    add_option(&parser, "lease", "ID", parse_lease, &message->parent_id,
               "Run in this reservation: in all of it, unless --mem is given");
    add_flag(&parser, "detach", &options->detach,
             "Print the lease's id, and go on in the background");
    add_option(&parser, "log", "FILE", store_text, &options->log_path,
               "Where a detached job's output goes (default: gpubroker-ID.log)");
    add_option(&parser, "max-pause", "TIME", parse_max_pause, &options->max_pause_ms,
               "How long an allocation may wait to grow, or for memory that an outsider has taken");
    add_option(&parser, "grace", "TIME", parse_grace, &options->grace_ms,
               "How long processes get to end by themselves (default: 10s)");
    add_flag(&parser, "container", &options->container,
             "Hold and cap the Docker, Podman or Apptainer container that it starts");
    add_flag(&parser, "no-preload", &no_preload,
             "Count and queue the job, but neither hold nor cap it");
    parse_arguments(&parser, argc, argv);

    message->unheld = no_preload;
    options->command = parser.operands;
    if (!options->command[0])
        usage_error("say what to run: %s -- python train.py", argv[0]);
    resolve_request_options(&options->request);
    check_options(options);
}
