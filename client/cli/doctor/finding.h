/* What one of doctor's checks found. */
#pragma once

#include "proto/values/text.h"

enum verdict {
    VERDICT_SKIPPED,
    VERDICT_OK,
    VERDICT_WARNING,
    VERDICT_FAILED,
};

/* Both texts are safe to print. */
struct finding {
    enum verdict verdict;
    struct text detail, fix;
};

/* `fix` tells the user what to do, or is "". */
struct finding make_finding(enum verdict verdict, const char *fix, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define OK_FINDING(...) make_finding(VERDICT_OK, "", __VA_ARGS__)
