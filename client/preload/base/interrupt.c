#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_uint interrupts;
static struct sigaction programs_action;
static int watchers;
static bool standing_in;

/* The program replaced the stand-in, and may call it in turn: wrapping that could make a loop. */
static bool displaced;

static void stand_in(int number, siginfo_t *info, void *context)
{
    interrupts++;
    if (programs_action.sa_flags & SA_SIGINFO)
        programs_action.sa_sigaction(number, info, context);
    else
        programs_action.sa_handler(number);
}

unsigned interrupt_watch(void)
{
    unsigned mark = interrupts;
    struct sigaction action;
    if (watchers++ || displaced || sigaction(SIGINT, NULL, &action) != 0 ||
        action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
        return mark;

    programs_action = action;
    action.sa_sigaction = stand_in;
    action.sa_flags |= SA_SIGINFO;
    standing_in = sigaction(SIGINT, &action, NULL) == 0;
    return mark;
}

void interrupt_unwatch(void)
{
    if (--watchers || !standing_in)
        return;
    standing_in = false;

    struct sigaction found;
    sigaction(SIGINT, NULL, &found);
    displaced = found.sa_sigaction != stand_in;
    if (!displaced)
        sigaction(SIGINT, &programs_action, NULL);
}

bool interrupted_since(unsigned mark)
{
    return interrupts != mark;
}
