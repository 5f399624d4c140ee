/* What went wrong, as one line for a person. */
#pragma once

#include <stdbool.h>

struct problem {
    char text[512];
};

/* Always returns false, so that a failing function can end with `return problem_set(...)`. */
bool problem_set(struct problem *problem, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Puts where it happened in front: "FORMAT: text". Always returns false. */
bool problem_prefix(struct problem *problem, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
