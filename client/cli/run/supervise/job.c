#include "job.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/base/errors.h"
#include "client/cli/base/signals.h"
#include "client/cli/run/launch/program.h"
#include "proto/values/text.h"

enum {
    JOIN_PATIENCE_MS = 10000,
    RECONNECT_MS = 200,
};

/* What the caller gave this process, and the job must get. */
struct inheritance {
    sigset_t mask;
    struct sigaction on_child;
};

/* So that the lease outlives `run`. A broker that stays away is no reason not to start. */
static void join(struct channel *channel, uint64_t lease_id)
{
    PB(JoinRequest) request = PB_INIT(JOIN_REQUEST);
    request.lease_id = lease_id;
    PB(Lease) *lease = NULL;
    struct failure failure;

    int64_t give_up_ms = monotonic_ms() + JOIN_PATIENCE_MS;
    while (!channel_call(channel, "Join", &request, &lease, &failure)) {
        if (failure.code != PB_ENUM(CODE, UNAVAILABLE))
            _exit(fail(&failure));
        if (monotonic_ms() >= give_up_ms)
            break;
        poll(NULL, 0, RECONNECT_MS);
    }
    pb_free(lease);
}

static _Noreturn void become(char **command, const struct inheritance *inheritance, int gate_fd,
                             struct channel *channel, uint64_t lease_id)
{
    char nothing;
    TEMP_FAILURE_RETRY(read(gate_fd, &nothing, 1));
    sigaction(SIGCHLD, &inheritance->on_child, NULL);
    sigprocmask(SIG_SETMASK, &inheritance->mask, NULL);

    if (lease_id)
        join(channel, lease_id);
    execvp(command[0], command);
    _exit(cannot_run(command[0], errno));
}

/* Every descendant but the main process, which has had no chance to start another. */
static void note_strangers(struct job *job, bool had_children)
{
    struct process_stat *witness = had_children ? NULL : malloc(sizeof(*witness));
    if (witness) {
        job->strangers = (struct process_list){witness, read_process(job->witness.pid, witness)};
        return;
    }
    job->strangers = list_descendants(&(struct process_list){0});
    struct process_list *list = &job->strangers;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].pid == job->main_pid)
            list->items[i] = list->items[--list->count];
}

bool job_start(struct job *job, char **command, struct channel *channel, uint64_t lease_id)
{
    struct inheritance inheritance;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &inheritance.mask);
    /* If it were ignored, the job would take its exit status with it. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inheritance.on_child);
    /* Orphans become children of this process, so none can leave the job by being one. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    *job = (struct job){.signal_fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK)};
    int gate[2];
    if (job->signal_fd < 0 || pipe2(gate, O_CLOEXEC) != 0)
        return false;

    bool had_children = has_children();
    job->main_pid = fork();
    if (job->main_pid == 0) {
        close(gate[1]);
        become(command, &inheritance, gate[0], channel, lease_id);
    }
    /* The witness comes second, so that it cannot have seen a signal that the job has not. */
    if (job->main_pid > 0) {
        witness_start(&job->witness);
        note_strangers(job, had_children);
    }
    close(gate[0]);
    close(gate[1]);
    return job->main_pid > 0;
}

void job_close(struct job *job)
{
    witness_dismiss(&job->witness);
    close(job->signal_fd);
    free(job->strangers.items);
}

static void reap(struct job *job)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (pid != job->main_pid || job->main_ended)
            continue;
        job->stopped_by = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
        job->main_ended = WIFEXITED(status) || WIFSIGNALED(status);
        job->status = status;
        if (job->main_ended)
            job->stop_asked = 0;
    }
}

static void pass_on(struct job *job, const struct signalfd_siginfo *taken)
{
    int number = (int)taken->ssi_signo;
    job->asked_to_end |= asks_to_end(number);
    if (!went_to_group(&job->witness, taken))
        kill(job->main_pid, number);
    else if (getpgid(job->main_pid) == job->main_pid)
        kill(-job->main_pid, number); /* It has made a group of its own, as timeout(1) does. */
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
 * The signal with which to follow the job into a stop, or 0. Whoever stops the job by its own pid
 * will continue it that way too, and would leave this process stopped for good.
 */
static int stop_to_follow(const struct job *job)
{
    if (job->main_ended)
        return job->stop_asked;
    bool by_job_control = job->stop_asked || (job->stopped_by == SIGTSTP && is_in_foreground());
    return by_job_control ? job->stopped_by : 0;
}

static void suspend(int number, int64_t wake_ms)
{
    struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    struct itimerspec when = {.it_value = {wake_ms / 1000, wake_ms % 1000 * 1000000}};
    timer_t timer;
    bool timed = timer_create(CLOCK_MONOTONIC, &wake, &timer) == 0;
    if (timed)
        timer_settime(timer, TIMER_ABSTIME, &when, NULL);
    suffer(number);
    if (timed)
        timer_delete(timer);
}

bool job_take_signals(struct job *job, int64_t wake_ms)
{
    bool children = false, end_asked = false;
    for (struct signalfd_siginfo taken; read(job->signal_fd, &taken, sizeof(taken)) > 0;) {
        int number = (int)taken.ssi_signo;
        if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU || number == SIGCONT)
            job->stop_asked = number == SIGCONT ? 0 : number;

        if (number == SIGCHLD)
            children = true;
        else if (taken.ssi_code == SI_TIMER || (pid_t)taken.ssi_pid == getpid())
            continue; /* This process's own: its wake-up call, or SIGPIPE from its stderr. */
        else if (job->main_ended)
            end_asked |= asks_to_end(number);
        else
            pass_on(job, &taken);
    }
    /* Only now, so that the Ctrl-C that ended the main process does not count as a second one. */
    if (children)
        reap(job);

    int stop = stop_to_follow(job);
    if (stop && (!wake_ms || monotonic_ms() < wake_ms)) {
        suspend(stop, wake_ms);
        job->stop_asked = job->stopped_by = 0;
    }
    return end_asked;
}

size_t job_signal_all(const struct job *job, int number)
{
    if (!has_children())
        return 0;
    struct process_list left = list_descendants(&job->strangers);
    size_t reached = 0;
    for (size_t i = 0; i < left.count; i++)
        reached += kill(left.items[i].pid, number) == 0;
    if (left.count == 0 && !job->main_ended)
        reached += kill(job->main_pid, number) == 0;
    free(left.items);
    return reached;
}
