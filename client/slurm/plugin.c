/*
 * The hooks that Slurm calls. Each returns success whatever happens, because Slurm drains the node
 * for an error in most of them. A job that must fail does so in its tasks.
 */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <slurm/slurm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <slurm/spank.h>
SPANK_PLUGIN(gpubroker, 1)
#pragma GCC visibility pop

#include "client/channel/job_env.h"
#include "proto/values/text.h"
#include "proto/values/units.h"
#include "task.h"

#define DEFAULT_WAIT_MS MINUTE_MS
#define RESTART_MS (5 * SECOND_MS)

/* Each step has a slurmstepd of its own, and its tasks inherit these. */
static struct step step;
static bool step_has_gpus;
static char preload_library[PATH_MAX];

static bool read_arguments(int count, char **arguments, struct failure *failure)
{
    const char *socket_path = DEFAULT_SOCKET;
    struct problem problem;
    bool ok = true;
    step.wait_ms = DEFAULT_WAIT_MS;
    for (int i = 0; ok && i < count; i++) {
        const char *value = strchrnul(arguments[i], '=');
        if (strncmp(arguments[i], "socket=/", strlen("socket=/")) == 0)
            socket_path = value + 1;
        else if (strncmp(arguments[i], "wait=", strlen("wait=")) == 0)
            ok = parse_duration(value + 1, &step.wait_ms, &problem);
        else
            ok = problem_set(&problem, "%s is neither socket=/PATH nor wait=TIME",
                             quoted(arguments[i]).text);
    }
    if (!ok)
        return failure_set(failure, PB_ENUM(CODE, INVALID_ARGUMENT), "plugstack.conf: %s",
                           problem.text);
    return channel_init(&step.channel, socket_path, failure);
}

/* Without the library a job could not draw, and could not use its own lease. */
static bool find_preload_library(struct failure *failure)
{
    Dl_info self = {.dli_fname = ""};
    dladdr(&step, &self);
    snprintf(preload_library, sizeof(preload_library), "%.*s" PRELOAD_LIBRARY,
             (int)(basename(self.dli_fname) - self.dli_fname), self.dli_fname);
    return access(preload_library, R_OK) == 0 ||
           failure_set(failure, PB_ENUM(CODE, INTERNAL),
                       "cannot read %s (%s): plugstack.conf must name the plugin where it was "
                       "installed",
                       escaped(preload_library).text, strerror(errno));
}

static bool has_variable(spank_t spank, const char *name)
{
    char start[2];
    spank_err_t result = spank_getenv(spank, name, start, sizeof(start));
    return result == ESPANK_SUCCESS || result == ESPANK_NOSPACE;
}

/* Slurm sets or unsets one of these for each kind of step. The other may be inherited. */
static const char *gpus_variable_name(uint32_t step_id)
{
    bool is_whole_job = step_id == SLURM_BATCH_SCRIPT || step_id == SLURM_INTERACTIVE_STEP;
    return is_whole_job ? "SLURM_JOB_GPUS" : "SLURM_STEP_GPUS";
}

int slurm_spank_init_post_opt(spank_t spank, int count, char **arguments)
{
    uint32_t step_id;
    if (spank_context() != S_CTX_REMOTE || spank_get_item(spank, S_JOB_ID, &step.job_id) ||
        spank_get_item(spank, S_JOB_UID, &step.uid) ||
        spank_get_item(spank, S_JOB_STEPID, &step_id))
        return ESPANK_SUCCESS;

    /* The extern step keeps the lease between the others, and slurmd waits for it to start. */
    bool is_extern = step_id == SLURM_EXTERN_CONT;
    step_has_gpus = has_variable(spank, gpus_variable_name(step_id));
    if (!step_has_gpus && !is_extern)
        return ESPANK_SUCCESS;

    step.sharded = has_variable(spank, "SLURM_SHARDS_ON_NODE");
    bool ok = read_arguments(count, arguments, &step.failure);
    step.restart_ms = is_extern ? 0 : MIN(step.wait_ms, RESTART_MS);
    if (!ok || !find_preload_library(&step.failure) || !join_job_lease(&step))
        slurm_info("gpubroker: job %u has no lease: %s", step.job_id, step.failure.problem.text);
    else if (!step.lease)
        step_has_gpus = false;
    return ESPANK_SUCCESS;
}

int slurm_spank_task_init(spank_t spank, int count, char **arguments)
{
    (void)count, (void)arguments;
    unset_inherited_lease(spank);
    if (step_has_gpus)
        start_task_in_lease(spank, &step, preload_library);
    return ESPANK_SUCCESS;
}

/* The thread starts only now, so that no task is forked while it runs. */
int slurm_spank_task_post_fork(spank_t spank, int count, char **arguments)
{
    (void)spank, (void)count, (void)arguments;
    if (step.lease)
        start_lease_watcher(&step);
    return ESPANK_SUCCESS;
}

int slurm_spank_exit(spank_t spank, int count, char **arguments)
{
    (void)spank, (void)count, (void)arguments;
    if (step.lease)
        leave_job_lease(&step);
    return ESPANK_SUCCESS;
}

/* This runs in a process of its own, once the job is over on this node. */
int slurm_spank_job_epilog(spank_t spank, int count, char **arguments)
{
    if (getenv("SLURM_JOB_GPUS") && !spank_get_item(spank, S_JOB_ID, &step.job_id) &&
        read_arguments(count, arguments, &step.failure))
        kill_leftover_processes(&step.channel, step.job_id);
    return ESPANK_SUCCESS;
}
