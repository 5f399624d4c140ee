/* Meeting signals as the caller would expect of the job itself. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Ctrl-C and its kin, unless the caller has it ignored, as nohup does. */
bool asks_to_end(int number);

sigset_t only_signal(int number);

/* Lets the signal act on this process, blocked or not. A stop returns once it is continued. */
void suffer(int number);

/* A shell tells death by a signal from any exit code: it leaves a loop only for the first. */
_Noreturn void die_of(int number);

/* Ends this process as a child with this wait status ended, or returns its exit code. */
int end_like(int status);
