/* Handling signals so that the caller sees what it would have seen of the job itself. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* SIGHUP, SIGINT, SIGQUIT or SIGTERM, unless the signal is ignored, as under nohup. */
bool is_termination_signal(int number);

sigset_t only_signal(int number);

/* Raises the signal even if it is blocked. After a stop signal, this returns on SIGCONT. */
void raise_unblocked(int number);

/* No exit code can stand in for this: a shell leaves a loop only if a signal killed the command. */
_Noreturn void die_by_signal(int number);

/* Dies by the signal that killed a child with this wait status, or returns its exit code. */
int mimic_wait_status(int status);
