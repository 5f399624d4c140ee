#include "finding.h"

#include <stdarg.h>
#include <stdio.h>

struct finding make_finding(enum verdict verdict, const char *fix, const char *format, ...)
{
    struct finding finding = {.verdict = verdict, .fix = format_text("%s", fix)};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding.detail.text, sizeof(finding.detail.text), format, arguments);
    va_end(arguments);
    return finding;
}
