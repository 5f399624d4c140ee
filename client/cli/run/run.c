#include "run.h"

#include <stdlib.h>

#include "client/channel/job_env.h"
#include "client/cli/base/errors.h"
#include "client/cli/run/advice/advice.h"
#include "client/cli/run/launch/container.h"
#include "client/cli/run/launch/environment.h"
#include "client/cli/run/launch/estimate_keys.h"
#include "client/cli/run/launch/program.h"
#include "client/cli/run/request/ambiguity.h"
#include "client/cli/run/request/request.h"
#include "client/cli/run/request/wait.h"
#include "client/cli/run/supervise/lazy.h"
#include "client/cli/run/supervise/supervise.h"
#include "client/job/calls.h"

enum {
    LOOK_UP_MS = 2000
};

struct run {
    struct request request;
    char **command;
    struct keys keys;
    const char *max_mem_text;
    bool lazy;
    bool detach;
    bool nested;
    const char *log_path;
    int64_t max_pause_ms;
    int64_t grace_ms;

    bool container;
    struct escape escape;
    struct baggage baggage;
};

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

static const struct argp_option options[] = {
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

static void check_max_mem(const struct run *run, const struct argp_state *state)
{
    const PB(AcquireRequest) *message = &run->request.message;
    if (run->request.exclusive)
        usage_error(state, "--exclusive takes whole cards, so it cannot go with --max-mem");
    if (message->unheld)
        usage_error(state, "nothing caps a job with --no-preload: leave out --max-mem");
    for (size_t i = 0; i < message->n_bytes; i++)
        if (message->bytes[i] > message->max_bytes)
            usage_error(state, "--max-mem %s is less than --mem %s: make it at least as large",
                        format_size_exact((int64_t)message->max_bytes).text,
                        format_size_exact((int64_t)message->bytes[i]).text);
}

static void check_options(const struct run *run, const struct argp_state *state)
{
    if (run->log_path && !run->detach)
        usage_error(state, "--log is for a detached job: add --detach, or redirect with >");
    if (run->lazy && run->request.message.unheld)
        usage_error(state, "--lazy needs the preload library to see the first use of CUDA: leave "
                           "out --lazy or --no-preload");
    if (run->lazy && run->detach)
        usage_error(state, "a --lazy job has no lease id for --detach to print: start it with "
                           "nohup and & instead");
    if (run->container && run->request.message.unheld)
        usage_error(state,
                    "--container brings the preload library in, so it cannot go with --no-preload");
    if (run->container && run->lazy)
        usage_error(
            state,
            "a container is given its lease as it starts, so --container cannot go with --lazy");
    if (run->max_mem_text)
        check_max_mem(run, state);
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct run *run = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &run->request;
        return 0;
    case KEY_LEASE:
        run->request.message.parent_id = lease_id_argument(text);
        return 0;
    case KEY_MAX_MEM:
        run->max_mem_text = text;
        run->request.message.max_bytes = (uint64_t)size_argument("--max-mem", text);
        return 0;
    case KEY_LAZY:
        run->lazy = true;
        return 0;
    case KEY_DETACH:
        run->detach = true;
        return 0;
    case KEY_LOG:
        run->log_path = text;
        return 0;
    case KEY_MAX_PAUSE:
        run->max_pause_ms = duration_argument("--max-pause", text);
        return 0;
    case KEY_GRACE:
        run->grace_ms = grace_argument(text);
        return 0;
    case KEY_NO_PRELOAD:
        run->request.message.unheld = true;
        return 0;
    case KEY_CONTAINER:
        run->container = true;
        return 0;
    case ARGP_KEY_ARG:
        run->command = state->argv + state->next - 1;
        state->next = state->argc;
        return 0;
    case ARGP_KEY_NO_ARGS:
        usage_error(state, "say what to run: %s -- python train.py", state->name);
    case ARGP_KEY_END:
        check_options(run, state);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

/* It has the outer job's cards, and that job would keep them for as long as this one waited. */
static bool would_wait_for_its_own_job(const struct run *run)
{
    const PB(AcquireRequest) *message = &run->request.message;
    return getenv(LEASE_VARIABLE) && !run->detach && !message->wait_case;
}

/* Whatever can fail without the broker does so now, and not after hours in the queue. */
static int prepare(struct run *run, char **options_typed, struct channel *channel)
{
    struct failure failure;
    if (!channel_init(channel, NULL, &failure) || !export_socket(channel, &failure))
        return fail(&failure);

    bool preloaded = !run->request.message.unheld;
    bool escapes = preloaded && find_escape(run->command, &run->escape);
    if (run->container && !run->escape.engine && !run->escape.front)
        return fail_input("--container needs a command that starts one: docker run, podman run, "
                          "nerdctl run, apptainer or singularity");
    if (escapes && (!run->container || run->escape.front))
        return advise(&run->escape, options_typed, run->command, channel->path);
    if (run->container && container_detaches(run->command, &run->escape))
        return fail_input("the lease would end as soon as %s had detached: leave out its -d, and "
                          "give gpubroker run --detach",
                          run->escape.engine);
    int code = check_runnable(run->command[0]);
    if (code != EX_OK)
        return code;
    if (run->container ? !pack_baggage(channel->path, &run->baggage, &failure)
                       : preloaded && !export_preload(&failure))
        return fail(&failure);

    run->keys = keys_of(run->request.message.name, run->command);
    run->request.message.exact_key = run->keys.exact;
    run->request.message.similar_key = run->keys.similar;
    return request_find_cards(&run->request);
}

static int run_when_granted(const struct run *run, struct plan plan, struct channel *channel,
                            struct detached *detached)
{
    PB(Lease) *lease;
    int code = obtain_lease(channel, &run->request.message, detached, &lease);
    if (code == EX_TEMPFAIL && run->nested)
        complain("it does not wait, since it was started inside another job, which may be what it "
                 "waits for: start it outside, or give --wait");
    if (code == EX_OK) {
        struct shares_text ambiguity = describe_ambiguity(lease, &run->request, false);
        if (*ambiguity.text)
            complain("%s", ambiguity.text);
        export_lease(lease, &run->request.cards, run->max_pause_ms);
        char **contained =
            run->container ? containerise(run->command, &run->escape, &run->baggage) : NULL;
        plan.command = contained ? contained : plan.command;
        code = supervise(&plan, channel, lease);
        free_command(contained);
    }
    pb_free(lease);
    return code;
}

/* 0 if the broker does not say: a lazy job starts without one too. */
static size_t count_reserved_gpus(struct channel *channel, uint64_t reservation_id)
{
    PB(Lease) *reservation =
        watch_lease(channel, reservation_id, 0, LOOK_UP_MS, &(struct failure){0});
    channel_close(channel);
    size_t count = reservation ? reservation->n_gpus : 0;
    pb_free(reservation);
    return count;
}

static int run_lazily(const struct run *run, const struct plan *plan, struct channel *channel)
{
    static struct lazy lazy;
    struct failure failure;
    if (!lazy_open(&lazy, &run->request, run->max_pause_ms, channel, &failure))
        return fail(&failure);
    size_t gpu_count = request_count_gpus(&run->request);
    if (!gpu_count)
        gpu_count = count_reserved_gpus(channel, run->request.message.parent_id);
    export_lazy(lazy.name, gpu_count);
    return supervise_lazily(plan, channel, &lazy);
}

int run_main(int argc, char **argv)
{
    static const struct argp_child children[] = {{.argp = &request_argp}, {0}};
    static const struct argp argp = {options, parse_option, "-- COMMAND...", doc, children, 0, 0};
    /* Static, since a lazy job's thread reads it until the process ends. */
    static struct run run = {
        .request.message = PB_INIT(ACQUIRE_REQUEST),
        .max_pause_ms = -1,
        .grace_ms = DEFAULT_GRACE_MS,
    };
    run.request.message.kind = PB_ENUM(KIND, JOB);
    parse_arguments(&argp, ARGP_IN_ORDER, argc, argv, &run);

    run.nested = would_wait_for_its_own_job(&run);
    if (run.nested)
        run.request.message.wait_case = GPUBROKER__V1__ACQUIRE_REQUEST__WAIT_WAIT_MS;

    struct channel channel;
    struct detached detached;
    int code = prepare(&run, argv + 1, &channel);
    if (code != EX_OK || (run.detach && !detach_begin(&detached, run.log_path, &code)))
        return code;

    const struct plan plan = {
        .command = run.command,
        .grace_ms = run.grace_ms,
        .typed = {argv + 1, run.command, run.request.mem_text, run.max_mem_text,
                  run.request.device_text},
    };
    code = run.lazy ? run_lazily(&run, &plan, &channel)
                    : run_when_granted(&run, plan, &channel, run.detach ? &detached : NULL);
    channel_close(&channel);
    return code;
}
