#include "signal_detector.h"

#include <errno.h>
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

#define WITNESS_NAME "signal-witness"

enum {
    ANSWER_MS = 5000,
    NO_SENDER = -1,
};

/* Otherwise `killall gpubroker` would pass for a signal to the group, and never reach the job. */
static void change_name(void)
{
    prctl(PR_SET_NAME, WITNESS_NAME);
    struct process_stat self;
    if (read_process(getpid(), &self) && self.arguments_start) {
        size_t length = self.arguments_end - self.arguments_start;
        snprintf(memset((char *)self.arguments_start, 0, length), length, WITNESS_NAME);
    }
}

/* Linux signals a group's newest member first, so the witness has it before anyone asks. */
static _Noreturn void testify(int fd)
{
    change_name();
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

void witness_start(struct witness *witness)
{
    *witness = (struct witness){0};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    /* As fork(), but with no signal at its exit, which keeps it out of has_children(). */
    pid_t pid = (pid_t)syscall(SYS_clone, 0, NULL, NULL, NULL, NULL);
    if (pid == 0)
        testify(ends[1]);
    close(ends[1]);
    if (pid > 0)
        *witness = (struct witness){pid, ends[0]};
    else
        close(ends[0]);
}

void witness_dismiss(struct witness *witness)
{
    if (!witness->pid)
        return;
    kill(witness->pid, SIGKILL);
    waitpid(witness->pid, NULL, __WCLONE);
    close(witness->fd);
    witness->pid = 0;
}

bool went_to_group(struct witness *witness, const struct signalfd_siginfo *taken)
{
    int number = (int)taken->ssi_signo;
    struct pollfd answer = {.fd = witness->fd, .events = POLLIN};
    pid_t sender;
    if (witness->pid && send(witness->fd, &number, sizeof(number), MSG_NOSIGNAL) > 0 &&
        poll(&answer, 1, ANSWER_MS) > 0 && read(witness->fd, &sender, sizeof(sender)) > 0)
        return sender == (pid_t)taken->ssi_pid;

    /* Without one, this much is known: what the terminal sends, it sends to a group. */
    witness_dismiss(witness);
    return taken->ssi_code == SI_KERNEL;
}
