/*
 * Telling whether a signal was sent to `run` alone, or to its whole process group.
 *
 * The job shares the group, so that the shell and the terminal treat the two as one. A signal to
 * the group (Ctrl-C, `kill %1`) reaches the job by itself, and a signal to `run` alone must be
 * forwarded, but a signal does not say which it is. The detector is an extra process in the group
 * that nobody has a reason to signal, so any signal that it got too was sent to the group.
 */
#pragma once

#include <stdbool.h>
#include <sys/signalfd.h>
#include <sys/types.h>

struct signal_detector {
    pid_t pid; /* 0 if the detector is not running */
    int fd;
};

/* Every signal must be blocked. If the detector cannot start, some will reach the job twice. */
void detector_start(struct signal_detector *detector);
void detector_stop(struct signal_detector *detector);

/* Call once for each signal that this process receives. Returns true if it went to the group. */
bool detector_take_signal(struct signal_detector *detector,
                          const struct signalfd_siginfo *received);
