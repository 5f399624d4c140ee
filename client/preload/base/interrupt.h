/*
 * Noticing Ctrl-C during a long wait, in a program that handles it. Python's handler only sets a
 * flag, which nothing reads until the call returns. EINTR would not do: it does not say which
 * signal came, and the thread that waits need not be the one that takes it.
 */
#pragma once

#include <stdbool.h>

/* Between these two, SIGINT is counted on its way to the program's handler. They need the lock. */
unsigned interrupt_watch(void);
void interrupt_unwatch(void);

/* `mark` is from interrupt_watch(). */
bool interrupted_since(unsigned mark);
