#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_uint interrupts;
static struct sigaction program_action;
static int watchers;
static bool installed;

/* The program has replaced our handler and may chain to it, so wrapping again could loop. */
static bool displaced;

static void count_and_forward(int number, siginfo_t *info, void *context)
{
    interrupts++;
    if (program_action.sa_flags & SA_SIGINFO)
        program_action.sa_sigaction(number, info, context);
    else
        program_action.sa_handler(number);
}

unsigned interrupt_watch(void)
{
    unsigned mark = interrupts;
    struct sigaction action;
    if (watchers++ || displaced || sigaction(SIGINT, NULL, &action) != 0 ||
        action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
        return mark;

    program_action = action;
    action.sa_sigaction = count_and_forward;
    action.sa_flags |= SA_SIGINFO;
    installed = sigaction(SIGINT, &action, NULL) == 0;
    return mark;
}

void interrupt_unwatch(void)
{
    if (--watchers || !installed)
        return;
    installed = false;

    struct sigaction found;
    sigaction(SIGINT, NULL, &found);
    displaced = found.sa_sigaction != count_and_forward;
    if (!displaced)
        sigaction(SIGINT, &program_action, NULL);
}

bool interrupted_since(unsigned mark)
{
    return interrupts != mark;
}
