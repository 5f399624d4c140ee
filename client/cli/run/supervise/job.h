/* A job's processes: starting them, standing in for them, and reaching all of them. */
#pragma once

#include "client/channel/channel.h"
#include "client/job/process.h"
#include "signal_detector.h"

struct job {
    pid_t main_pid;
    bool main_ended;
    int status;        /* the main process's wait status, once it has ended */
    bool asked_to_end; /* by Ctrl-C or the like, which it may have met by exiting with 0 */

    int signal_fd;
    struct witness witness;
    int stopped_by; /* the signal, while the main process is stopped */
    int stop_asked; /* the signal, when this process has had Ctrl-Z or the like */

    /* Descendants that are not the job's, such as the `tee` of `> >(tee log)`. */
    struct process_list strangers;
};

/*
 * From here on every signal is blocked, and waits on `signal_fd`. `lease_id` is 0 if there is no
 * lease yet. Fails with errno.
 */
bool job_start(struct job *job, char **command, struct channel *channel, uint64_t lease_id);
void job_close(struct job *job);

/*
 * Passes signals on and reaps children. If the job was suspended this process is too, until it is
 * continued or `wake_ms` (0 for never) comes. Returns true if a signal asked for an end and there
 * was no main process left to take it.
 */
bool job_take_signals(struct job *job, int64_t wake_ms);

/* Signals each process that is left, in any session. Returns how many could be; 0 only counts. */
size_t job_signal_all(const struct job *job, int number);
