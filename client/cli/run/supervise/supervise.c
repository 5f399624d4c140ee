#include "supervise.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/base/arguments.h"
#include "client/cli/base/errors.h"
#include "client/cli/base/signals.h"
#include "client/cli/base/times.h"
#include "client/cli/run/launch/program.h"
#include "client/cli/run/request/wait.h"
#include "client/cli/views/announcements.h"
#include "client/job/calls.h"
#include "evict.h"
#include "job.h"
#include "watcher.h"

#define MAX_GRACE_MS (5 * MINUTE_MS)
#define MAX_WARNING_MS (5 * MINUTE_MS)

enum {
    EXIT_TIME_UP = 124, /* as timeout(1) has it */
    QUIET_MS = 1000,    /* helpers that leave by themselves within this are not worth a word */
    UNWATCHED_MS = 100, /* a job that is over by then is spared a thread and a connection */
    RECHECK_MS = 1000,
    KILL_AGAIN_MS = 100,
    BRIEF_CALL_MS = 5000,
    STDERR_PATIENCE_MS = 1000,
};

/* A job only ever moves down this list. */
enum stage {
    RUNNING,
    LINGERING, /* the main process has ended, and others have not */
    TERMINATING,
    KILLING,
    OVER,
};

/* Each moment is on the monotonic clock, and 0 for never. */
struct supervisor {
    struct job job;
    const struct plan *plan;
    struct channel *channel;
    const PB(Lease) *lease; /* NULL until a lazy job has one */
    struct lazy *lazy;
    int news_fd; /* or -1, until the lease is watched */

    enum stage stage;
    int64_t stage_ends_ms;
    int64_t mention_ms; /* when to speak of those that linger */
    int64_t watch_ms, warn_ms;
    int64_t time_up_ms;
    bool cut_short; /* by this process */
    bool forced;    /* at another's wish */
    bool out_of_time;
    bool told_to_stop;
    bool lease_lost;
};

/* A full pipe or a paused terminal must not keep the job from being stopped. */
static bool stderr_has_room(void)
{
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&room, 1, STDERR_PATIENCE_MS) > 0;
}

__attribute__((format(printf, 2, 3))) static void notify(const struct supervisor *supervisor,
                                                         const char *format, ...)
{
    char text[2 * sizeof(struct shares_text)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    if (!stderr_has_room())
        return;
    if (supervisor->lease)
        complain("lease %" PRIu64 ": %s", supervisor->lease->id, text);
    else
        complain("%s", text);
}

int64_t grace_argument(const char *text)
{
    int64_t ms = duration_argument("--grace", text);
    if (ms > MAX_GRACE_MS)
        exit(fail_input("--grace: %s is too long: the most is %s", format_duration_exact(ms).text,
                        format_duration(MAX_GRACE_MS).text));
    return ms;
}

static void enter(struct supervisor *supervisor, enum stage stage, int64_t for_ms)
{
    supervisor->stage = stage;
    supervisor->stage_ends_ms = monotonic_ms() + for_ms;
    supervisor->mention_ms = 0;
    if (stage > LINGERING)
        supervisor->warn_ms = supervisor->time_up_ms = 0;
}

static void terminate(struct supervisor *supervisor, const char *reason)
{
    if (supervisor->stage >= TERMINATING)
        return;
    notify(supervisor, "%s: sending SIGTERM, and SIGKILL in %s", reason,
           format_duration(supervisor->plan->grace_ms).text);
    supervisor->cut_short = true;
    job_signal_all(&supervisor->job, SIGTERM);
    job_signal_all(&supervisor->job, SIGCONT);
    enter(supervisor, TERMINATING, supervisor->plan->grace_ms);
}

static void run_out_of_time(struct supervisor *supervisor)
{
    struct problem reason;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a lease has a time. */
    int64_t time_ms = (int64_t)supervisor->lease->time_ms;
    problem_set(&reason, "its time of %s is up", format_duration_exact(time_ms).text);
    supervisor->out_of_time |= supervisor->stage < TERMINATING;
    terminate(supervisor, reason.text);
}

/* While the broker is away it cannot be known, and so is taken to be so. */
static bool lease_is_in_use(const struct supervisor *supervisor)
{
    if (!supervisor->lease)
        return supervisor->lazy->wanted;
    struct failure failure;
    PB(Lease) *lease =
        watch_lease(supervisor->channel, supervisor->lease->id, 0, BRIEF_CALL_MS, &failure);
    if (!lease)
        return failure.code == PB_ENUM(CODE, UNAVAILABLE);
    bool in_use = lease->n_processes > 1;
    for (size_t i = 0; i < lease->n_gpus; i++)
        in_use |= lease->gpus[i]->used_bytes > 0;
    pb_free(lease);
    return in_use;
}

/* What a command that succeeded leaves behind is meant: work in the background, or a daemon. */
static void stop_lingering(struct supervisor *supervisor)
{
    if (supervisor->job.status != 0) {
        terminate(supervisor, "the command failed and left processes behind");
    } else if (!supervisor->lease_lost && lease_is_in_use(supervisor)) {
        supervisor->stage_ends_ms = monotonic_ms() + RECHECK_MS;
    } else {
        notify(supervisor,
               "what the command left running uses no GPU, and goes on without a lease");
        supervisor->stage = OVER;
    }
}

static void end_stage(struct supervisor *supervisor)
{
    if (supervisor->stage == LINGERING) {
        stop_lingering(supervisor);
        return;
    }
    if (supervisor->stage == TERMINATING)
        notify(supervisor, "still running: sending SIGKILL");
    /* Again and again, since a process can fork while the others are being listed. */
    job_signal_all(&supervisor->job, SIGKILL);
    enter(supervisor, KILLING, KILL_AGAIN_MS);
}

static void mention_lingerers(const struct supervisor *supervisor)
{
    size_t count = job_signal_all(&supervisor->job, 0);
    const char *plural = count == 1 ? "" : "es";
    if (supervisor->job.status == 0)
        notify(supervisor, "the command has finished: waiting for %zu process%s that it started",
               count, plural);
    else
        notify(supervisor, "the command has failed: giving %zu process%s that it started %s to end",
               count, plural, format_duration(supervisor->plan->grace_ms).text);
}

static void warn(const struct supervisor *supervisor)
{
    int64_t left_ms = MAX(supervisor->time_up_ms - monotonic_ms(), 0);
    if (left_ms > SECOND_MS)
        left_ms += SECOND_MS / 2; /* It is a moment late, and should still say 5m. */
    notify(supervisor, "%s left before its time is up", format_duration(left_ms).text);
}

/* True once, when the moment has come. */
static bool has_come(int64_t *moment_ms)
{
    bool come = *moment_ms && *moment_ms <= monotonic_ms();
    if (come)
        *moment_ms = 0;
    return come;
}

static void start_watching(struct supervisor *supervisor)
{
    static struct watcher watcher;
    if (!watcher_start(&watcher, supervisor->channel, supervisor->lease))
        notify(supervisor, "cannot watch it (%s), so will not know if it is released",
               strerror(errno));
    supervisor->news_fd = watcher.news_fd;
}

static void keep_time(struct supervisor *supervisor)
{
    if (has_come(&supervisor->watch_ms))
        start_watching(supervisor);
    if (has_come(&supervisor->warn_ms))
        warn(supervisor);
    if (has_come(&supervisor->time_up_ms))
        run_out_of_time(supervisor);
    if (has_come(&supervisor->mention_ms))
        mention_lingerers(supervisor);
    if (has_come(&supervisor->stage_ends_ms))
        end_stage(supervisor);
}

static int poll_timeout_ms(const struct supervisor *supervisor)
{
    const int64_t moments[] = {supervisor->watch_ms, supervisor->warn_ms, supervisor->time_up_ms,
                               supervisor->mention_ms, supervisor->stage_ends_ms};
    int64_t now_ms = monotonic_ms();
    int64_t timeout_ms = HOUR_MS;
    for (size_t i = 0; i < sizeof(moments) / sizeof(*moments); i++)
        if (moments[i] && moments[i] - now_ms < timeout_ms)
            timeout_ms = moments[i] - now_ms;
    return timeout_ms > 0 ? (int)timeout_ms : 0;
}

static void take_news(struct supervisor *supervisor, int fd)
{
    struct news news;
    if (read(fd, &news, sizeof(news)) != sizeof(news))
        return;
    if (news.kind == NEWS_IDLE) {
        notify(supervisor, "%s", news.reason.text);
        return;
    }
    supervisor->told_to_stop = news.kind == NEWS_MUST_STOP;
    supervisor->lease_lost = news.kind == NEWS_LOST;
    supervisor->forced = supervisor->told_to_stop && news.cause == PB_ENUM(CAUSE, FORCED);
    if (supervisor->lease_lost)
        notify(supervisor, "the broker no longer has it: the job goes on, unprotected");
    else if (news.cause == PB_ENUM(CAUSE, TIME_LIMIT))
        run_out_of_time(supervisor);
    else
        terminate(supervisor, news.reason.text);
}

static void take_signals(struct supervisor *supervisor)
{
    struct job *job = &supervisor->job;
    int64_t wake_ms =
        supervisor->stage >= TERMINATING ? supervisor->stage_ends_ms : supervisor->time_up_ms;
    bool end_asked = job_take_signals(job, wake_ms);
    if (!job->main_ended)
        return;

    if (job_signal_all(job, 0) == 0) {
        supervisor->stage = OVER;
    } else if (supervisor->stage == RUNNING) {
        enter(supervisor, LINGERING, supervisor->plan->grace_ms);
        supervisor->mention_ms = monotonic_ms() + QUIET_MS;
    } else if (end_asked && supervisor->stage == LINGERING) {
        terminate(supervisor, "interrupted");
    } else if (end_asked) {
        end_stage(supervisor);
    }
}

/* The time counts from the grant, which is long ago if `run` was suspended while it waited. */
static void set_timers(struct supervisor *supervisor)
{
    int64_t gone_ms = now_unix_ms() - supervisor->lease->granted_unix_ms;
    int64_t time_ms = (int64_t)supervisor->lease->time_ms;
    supervisor->time_up_ms = monotonic_ms() + time_ms - MIN(MAX(gone_ms, 0), time_ms);
    supervisor->warn_ms = supervisor->time_up_ms - MIN(time_ms / 10, MAX_WARNING_MS);
}

static void take_lease(struct supervisor *supervisor, const PB(Lease) *lease)
{
    supervisor->lease = lease;
    supervisor->watch_ms = monotonic_ms() + UNWATCHED_MS;
    if (lease->time_ms && supervisor->stage < TERMINATING)
        set_timers(supervisor);
}

static void see_through(struct supervisor *supervisor)
{
    struct lazy *lazy = supervisor->lazy;
    supervisor->news_fd = -1;
    if (!lazy)
        take_lease(supervisor, supervisor->lease);

    while (supervisor->stage != OVER) {
        struct pollfd fds[] = {
            {.fd = supervisor->job.signal_fd, .events = POLLIN},
            {.fd = supervisor->news_fd, .events = POLLIN},
            {.fd = lazy && !supervisor->lease ? lazy->granted_fd : -1, .events = POLLIN},
        };
        poll(fds, 3, poll_timeout_ms(supervisor));
        take_signals(supervisor);
        if (lazy && !supervisor->lease && lazy->lease)
            take_lease(supervisor, lazy->lease);
        if (supervisor->stage != OVER)
            keep_time(supervisor);
        if (supervisor->stage != OVER && fds[1].revents)
            take_news(supervisor, supervisor->news_fd);
    }
}

/* What a container's daemon has started is in the lease, but is no descendant of this process. */
static void see_to_strangers(const struct supervisor *supervisor, const PB(Lease) *lease)
{
    size_t count = count_living(lease);
    if (count && (supervisor->told_to_stop || supervisor->out_of_time))
        await_ends(supervisor->channel, &lease->id, 1, supervisor->plan->grace_ms);
    else if (count)
        notify(supervisor, "it lasts until %zu more process%s: see 'gpubroker status'", count,
               count == 1 ? " exits" : "es exit");
}

/* If this fails, the broker ends the lease anyway when it finds its processes gone. */
static void release_and_sum_up(const struct supervisor *supervisor)
{
    const struct plan *plan = supervisor->plan;
    bool interrupted =
        supervisor->job.asked_to_end || supervisor->out_of_time || supervisor->forced;
    bool failed = supervisor->job.status != 0;
    PB(ReleaseRequest) request = PB_INIT(RELEASE_REQUEST);
    request.lease_id = supervisor->lease->id;
    request.succeeded = !failed && !interrupted && !supervisor->cut_short;

    struct failure failure;
    PB(Lease) *lease =
        call_within(supervisor->channel, "Release", &request, BRIEF_CALL_MS, &failure);
    if (lease)
        notify(supervisor, "peak %s%s", describe_peak(lease).text,
               lease->unheld ? ", as far as samples show" : "");
    else
        notify(supervisor, "its peak is not known: %s", failure.problem.text);

    if (lease)
        see_to_strangers(supervisor, lease);
    if (lease && lease->shortfall && failed && !interrupted && stderr_has_room())
        advise_after_shortfall(supervisor->channel, lease, &plan->typed);
    pb_free(lease);
}

/* A lazy request that still waits is cancelled by the end of this process. */
static int finish(struct supervisor *supervisor)
{
    see_through(supervisor);
    if (supervisor->lease && !supervisor->lease_lost)
        release_and_sum_up(supervisor);
    job_close(&supervisor->job);
    return supervisor->out_of_time ? EXIT_TIME_UP : end_like(supervisor->job.status);
}

int supervise(const struct plan *plan, struct channel *channel, const PB(Lease) *lease)
{
    struct supervisor supervisor = {.plan = plan, .channel = channel, .lease = lease};
    if (job_start(&supervisor.job, plan->command, channel, lease->id))
        return finish(&supervisor);

    int code = cannot_run(plan->command[0], errno);
    abandon_lease(channel, lease);
    return code;
}

int supervise_lazily(const struct plan *plan, struct channel *channel, struct lazy *lazy)
{
    struct supervisor supervisor = {.plan = plan, .channel = channel, .lazy = lazy};
    if (!job_start(&supervisor.job, plan->command, channel, 0))
        return cannot_run(plan->command[0], errno);
    /* Only now: the thread must not be there at the fork, and must have every signal blocked. */
    if (!lazy_serve(lazy))
        notify(&supervisor, "cannot start a thread (%s), so it can get no lease", strerror(errno));
    return finish(&supervisor);
}
