#include "signal_detector.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/base/signals.h"
#include "client/job/process.h"

#define PROCESS_NAME "signal-witness"

enum {
    ANSWER_TIMEOUT_MS = 5000,
    NO_SENDER = -1,
};

/* Otherwise `killall gpubroker` would look like a signal to the group, and not be forwarded. */
static void rename_process(void)
{
    prctl(PR_SET_NAME, PROCESS_NAME);
    struct process_stat self;
    if (read_process(getpid(), &self) && self.arguments_start) {
        size_t length = self.arguments_end - self.arguments_start;
        snprintf(memset((char *)self.arguments_start, 0, length), length, PROCESS_NAME);
    }
}

/* Linux signals a group's newest member first, so the detector has a signal before `run` asks. */
static _Noreturn void answer_queries(int fd)
{
    rename_process();
    dup2(fd, STDIN_FILENO);
    closefrom(STDIN_FILENO + 1);

    for (int number; read(STDIN_FILENO, &number, sizeof(number)) == sizeof(number);) {
        sigset_t only = only_signal(number);
        siginfo_t info;
        pid_t sender =
            sigtimedwait(&only, &info, &(struct timespec){0}) == number ? info.si_pid : NO_SENDER;
        send(STDIN_FILENO, &sender, sizeof(sender), MSG_NOSIGNAL);
    }
    _exit(0);
}

void detector_start(struct signal_detector *detector)
{
    *detector = (struct signal_detector){0};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    /* Like fork(), but with no exit signal, so that has_children() does not count the detector. */
    pid_t pid = (pid_t)syscall(SYS_clone, 0, NULL, NULL, NULL, NULL);
    if (pid == 0)
        answer_queries(ends[1]);
    close(ends[1]);
    if (pid > 0)
        *detector = (struct signal_detector){pid, ends[0]};
    else
        close(ends[0]);
}

void detector_stop(struct signal_detector *detector)
{
    if (!detector->pid)
        return;
    kill(detector->pid, SIGKILL);
    waitpid(detector->pid, NULL, __WCLONE);
    close(detector->fd);
    detector->pid = 0;
}

bool detector_take_signal(struct signal_detector *detector, const struct signalfd_siginfo *received)
{
    int number = (int)received->ssi_signo;
    struct pollfd answer = {.fd = detector->fd, .events = POLLIN};
    pid_t sender;
    if (detector->pid && send(detector->fd, &number, sizeof(number), MSG_NOSIGNAL) > 0 &&
        poll(&answer, 1, ANSWER_TIMEOUT_MS) > 0 && read(detector->fd, &sender, sizeof(sender)) > 0)
        return sender == (pid_t)received->ssi_pid;

    /* With no detector, only signals from the terminal are known to have gone to the group. */
    detector_stop(detector);
    return received->ssi_code == SI_KERNEL;
}
