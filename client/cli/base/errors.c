#include "errors.h"

#include <stdarg.h>
#include <stdlib.h>

int fail(const struct failure *failure)
{
    complain("%s", failure->problem.text);
    return exit_code(failure);
}

int fail_input(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vcomplain(format, arguments);
    va_end(arguments);
    return EX_USAGE;
}

void *or_exit(void *allocation)
{
    if (!allocation) {
        complain("out of host memory");
        exit(EX_SOFTWARE);
    }
    return allocation;
}
