#include "job.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/base/errors.h"
#include "client/cli/base/signals.h"
#include "client/cli/run/launch/program.h"

enum {
    JOIN_TIMEOUT_MS = 10000,
    RECONNECT_MS = 200,
};

/* The signal settings that `run` inherited, and must restore for the job. */
struct signal_state {
    sigset_t mask;
    struct sigaction sigchld_action;
};

/* Makes this process a holder, so that the lease outlives `run`. Gives up if no broker answers. */
static void join_lease(struct channel *channel, uint64_t lease_id)
{
    PB(JoinRequest) request = PB_INIT(JOIN_REQUEST);
    request.lease_id = lease_id;
    PB(Lease) *lease = NULL;
    struct failure failure;

    int64_t deadline_ms = monotonic_ms() + JOIN_TIMEOUT_MS;
    while (!channel_call(channel, "Join", &request, &lease, &failure)) {
        if (failure.code != PB_ENUM(CODE, UNAVAILABLE))
            _exit(fail(&failure));
        if (monotonic_ms() >= deadline_ms)
            break;
        poll(NULL, 0, RECONNECT_MS);
    }
    pb_free(lease);
}

static _Noreturn void exec_command(char **command, const struct signal_state *signal_state,
                                   int gate_fd, struct channel *channel, uint64_t lease_id)
{
    char byte;
    TEMP_FAILURE_RETRY(read(gate_fd, &byte, 1));
    sigaction(SIGCHLD, &signal_state->sigchld_action, NULL);
    sigprocmask(SIG_SETMASK, &signal_state->mask, NULL);

    if (lease_id)
        join_lease(channel, lease_id);
    execvp(command[0], command);
    _exit(fail_to_run(command[0], errno));
}

/* Every descendant so far is unrelated, except the main process, which is still at the gate. */
static void record_unrelated_processes(struct job *job, bool had_children)
{
    struct process_stat *detector = had_children ? NULL : malloc(sizeof(*detector));
    if (detector) {
        job->unrelated = (struct process_list){detector, read_process(job->detector.pid, detector)};
        return;
    }
    job->unrelated = list_descendants(&(struct process_list){0});
    struct process_list *list = &job->unrelated;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].pid == job->main_pid)
            list->items[i] = list->items[--list->count];
}

bool job_start(struct job *job, char **command, struct channel *channel, uint64_t lease_id)
{
    struct signal_state signal_state;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &signal_state.mask);
    /* With SIGCHLD ignored, the job's exit status would be lost. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &signal_state.sigchld_action);
    /* The job's orphans become children of this process, so they can still be found. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    *job = (struct job){.signal_fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK)};
    /* The main process waits for this pipe to close before it starts the command. */
    int gate[2];
    if (job->signal_fd < 0 || pipe2(gate, O_CLOEXEC) != 0)
        return false;

    bool had_children = has_children();
    job->main_pid = fork();
    if (job->main_pid == 0) {
        close(gate[1]);
        exec_command(command, &signal_state, gate[0], channel, lease_id);
    }
    /* The detector starts second, so that it cannot get a signal that the job has missed. */
    if (job->main_pid > 0) {
        detector_start(&job->detector);
        record_unrelated_processes(job, had_children);
    }
    close(gate[0]);
    close(gate[1]);
    return job->main_pid > 0;
}

void job_close(struct job *job)
{
    detector_stop(&job->detector);
    close(job->signal_fd);
    free(job->unrelated.items);
}

static void reap_children(struct job *job)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (pid != job->main_pid || job->main_ended)
            continue;
        job->stop_signal = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
        job->main_ended = WIFEXITED(status) || WIFSIGNALED(status);
        job->wait_status = status;
        if (job->main_ended)
            job->own_stop_signal = 0;
    }
}

static void forward_signal(struct job *job, const struct signalfd_siginfo *info)
{
    int number = (int)info->ssi_signo;
    job->interrupted |= is_termination_signal(number);
    if (!detector_take_signal(&job->detector, info))
        kill(job->main_pid, number);
    else if (getpgid(job->main_pid) == job->main_pid)
        kill(-job->main_pid, number); /* The job leads a group of its own, as under timeout(1). */
}

static bool is_in_foreground(void)
{
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal < 0)
        return false;
    bool foreground = tcgetpgrp(terminal) == getpgrp();
    close(terminal);
    return foreground;
}

/*
 * The signal with which this process should stop because the job has stopped, or 0. Only job
 * control counts: whoever stops the job by its pid will continue only that pid.
 */
static int stop_signal_to_mirror(const struct job *job)
{
    if (job->main_ended)
        return job->own_stop_signal;
    bool by_job_control =
        job->own_stop_signal || (job->stop_signal == SIGTSTP && is_in_foreground());
    return by_job_control ? job->stop_signal : 0;
}

static void suspend_self(int number, int64_t wake_ms)
{
    struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    struct itimerspec when = {.it_value = {wake_ms / 1000, wake_ms % 1000 * 1000000}};
    timer_t timer;
    bool timed = timer_create(CLOCK_MONOTONIC, &wake, &timer) == 0;
    if (timed)
        timer_settime(timer, TIMER_ABSTIME, &when, NULL);
    raise_unblocked(number);
    if (timed)
        timer_delete(timer);
}

bool job_handle_signals(struct job *job, int64_t wake_ms)
{
    bool child_changed = false, termination_requested = false;
    for (struct signalfd_siginfo info; read(job->signal_fd, &info, sizeof(info)) > 0;) {
        int number = (int)info.ssi_signo;
        if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU || number == SIGCONT)
            job->own_stop_signal = number == SIGCONT ? 0 : number;

        if (number == SIGCHLD)
            child_changed = true;
        else if (info.ssi_code == SI_TIMER || (pid_t)info.ssi_pid == getpid())
            continue; /* Caused by this process: its wake-up timer, or SIGPIPE from stderr. */
        else if (job->main_ended)
            termination_requested |= is_termination_signal(number);
        else
            forward_signal(job, &info);
    }
    /* Reap last, so that the Ctrl-C that ended the main process does not count as a second one. */
    if (child_changed)
        reap_children(job);

    int stop = stop_signal_to_mirror(job);
    if (stop && (!wake_ms || monotonic_ms() < wake_ms)) {
        suspend_self(stop, wake_ms);
        job->own_stop_signal = job->stop_signal = 0;
    }
    return termination_requested;
}

size_t job_signal_all(const struct job *job, int number)
{
    if (!has_children())
        return 0;
    struct process_list remaining = list_descendants(&job->unrelated);
    size_t reached = 0;
    for (size_t i = 0; i < remaining.count; i++)
        reached += kill(remaining.items[i].pid, number) == 0;
    if (remaining.count == 0 && !job->main_ended)
        reached += kill(job->main_pid, number) == 0;
    free(remaining.items);
    return reached;
}
