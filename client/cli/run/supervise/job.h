/* A job's processes: starting them, forwarding signals to them, and reaping them. */
#pragma once

#include "client/channel/channel.h"
#include "client/job/process.h"
#include "signal_detector.h"

struct job {
    pid_t main_pid;
    bool main_ended;
    int wait_status;  /* the main process's, once it has ended */
    bool interrupted; /* by a termination signal, even if it then exited with 0 */

    int signal_fd;
    struct signal_detector detector;
    int stop_signal;     /* what has stopped the main process, or 0 */
    int own_stop_signal; /* a stop signal that this process has received, or 0 */

    /* Descendants that are not the job's, such as the `tee` of `> >(tee log)`. */
    struct process_list unrelated;
};

/*
 * Starts the command. From here on every signal is blocked, and is read from `signal_fd`.
 * `lease_id` is 0 if there is no lease yet. Fails with errno.
 */
bool job_start(struct job *job, char **command, struct channel *channel, uint64_t lease_id);
void job_close(struct job *job);

/*
 * Forwards signals and reaps children. If the job was suspended, this process suspends too, until
 * SIGCONT or `wake_ms` (0 for never). Returns true if a termination signal came after the main
 * process had ended.
 */
bool job_handle_signals(struct job *job, int64_t wake_ms);

/* Signals all the job's processes, in any session, and returns how many. Signal 0 only counts. */
size_t job_signal_all(const struct job *job, int number);
