#include "complain.h"

#include <stdio.h>

void vcomplain(const char *format, va_list arguments)
{
    char line[2048];
    vsnprintf(line, sizeof(line), format, arguments);
    fprintf(stderr, "gpubroker: %s\n", line);
}

void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vcomplain(format, arguments);
    va_end(arguments);
}

int exit_code(const struct failure *failure)
{
    switch (failure->code) {
    case PB_ENUM(CODE, INVALID_ARGUMENT):
    case PB_ENUM(CODE, NOT_FOUND):
        return EX_USAGE;
    case PB_ENUM(CODE, UNAVAILABLE):
        return EX_UNAVAILABLE;
    case PB_ENUM(CODE, RESOURCE_EXHAUSTED):
    case PB_ENUM(CODE, DEADLINE_EXCEEDED):
    case PB_ENUM(CODE, CANCELLED):
        return EX_TEMPFAIL;
    case PB_ENUM(CODE, FAILED_PRECONDITION):
    case PB_ENUM(CODE, PERMISSION_DENIED):
        return EX_NOPERM;
    default:
        return EX_SOFTWARE;
    }
}
