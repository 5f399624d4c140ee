/* What one of doctor's checks found. */
#pragma once

#include "proto/values/problem.h"

enum verdict {
    VERDICT_SKIPPED,
    VERDICT_OK,
    VERDICT_WARNING,
    VERDICT_FAILED,
};

/* Both texts are safe to print. */
struct finding {
    enum verdict verdict;
    struct problem detail, fix;
};

struct finding passed(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `fix` says what to do about it. */
struct finding trouble(enum verdict verdict, const char *fix, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
