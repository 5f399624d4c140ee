#include "signals.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

bool is_termination_signal(int number)
{
    struct sigaction action;
    return (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM) &&
           sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN;
}

sigset_t only_signal(int number)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, number);
    return signals;
}

void raise_unblocked(int number)
{
    sigset_t only = only_signal(number), before;
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &only, &before);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void die_by_signal(int number)
{
    /* A core file of this process would replace the job's. */
    prctl(PR_SET_DUMPABLE, 0);
    signal(number, SIG_DFL);
    raise_unblocked(number);
    /* The first process of a container cannot be killed from inside. */
    _exit(128 + number);
}

int mimic_wait_status(int status)
{
    if (WIFSIGNALED(status))
        die_by_signal(WTERMSIG(status));
    return WEXITSTATUS(status);
}
