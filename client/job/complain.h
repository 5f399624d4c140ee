/* Messages on stderr, and the exit code for a call that failed. */
#pragma once

#include <stdarg.h>
#include <sysexits.h>

#include "client/channel/channel.h"

/* "gpubroker: ..." on stderr, in one write, so that it cannot mix with a job's own output. */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
void vcomplain(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));

int exit_code(const struct failure *failure);
