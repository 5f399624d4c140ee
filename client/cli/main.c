/* The `gpubroker` command: its table of subcommands. */
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/base/dispatch.h"
#include "client/cli/base/errors.h"
#include "client/cli/commands/commands.h"
#include "client/cli/doctor/doctor.h"
#include "client/cli/explain/explain.h"
#include "client/cli/quota/quota.h"
#include "client/cli/run/run.h"
#include "client/cli/top/top.h"

static const struct command commands[] = {
    {"run", run_main, "Wait for memory, then run a command within it"},
    {"reserve", reserve_main, "Hold memory for a time, to run commands in"},
    {"resize", resize_main, "Change the size of a running job or a reservation"},
    {"release", release_main, "End leases, or cancel waiting requests"},
    {"status", status_main, "Show the cards, the leases and the queue"},
    {"top", top_main, "Show the status, live"},
    {"why", why_main, "Say what a request waits for, and until when"},
    {"history", history_main, "Show the leases and requests that have ended"},
    {"usage", usage_main, "Show how much each user leased and used"},
    {"quota", quota_main, "Show and change how much each user may hold"},
    {"doctor", doctor_main, "Check that leases work here, and say what to fix"},
    {"drain", drain_main, "Take a card out of service"},
    {"resume", resume_main, "Put a card back into service"},
    {"backup", backup_main, "Copy the broker's database while it runs"},
    {"gres", gres_main, "Print what this node can lease, for Slurm's gres.conf"},
    {"explain", explain_main, "Say why a job ran out of memory, from its log"},
    {0},
};

static const char doc[] =
    "Share this machine's GPU memory through leases.\v"
    "Examples:\n"
    "  gpubroker run --mem 20G -- python train.py\n"
    "  gpubroker reserve --mem 40G --time 2h\n"
    "  gpubroker status\n"
    "  gpubroker quota set --default --mem 40G\n"
    "\n"
    "Each command has its own --help. The broker is found at $" SOCKET_VARIABLE ",\n"
    "or else at " DEFAULT_SOCKET ".\n"
    "\n"
    "Exit codes: 64 bad usage or input, 69 no broker, 75 not now, 77 refused.";

/*
 * If a standard descriptor were closed, the broker's socket would get its number and be printed to.
 * The placeholder fails each read or write as a closed descriptor does, and is closed on exec.
 */
static void reserve_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
}

/* This runs at exit, because argp exits by itself after --help. */
static void check_output(void)
{
    errno = 0;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return;
    complain("cannot write the output%s%s", errno ? ": " : "", errno ? strerror(errno) : "");
    _exit(EX_IOERR);
}

int main(int argc, char **argv)
{
    reserve_standard_descriptors();
    setlocale(LC_CTYPE, "");
    atexit(check_output);

    argv[0] = "gpubroker";
    return dispatch(commands, doc, argc, argv);
}
