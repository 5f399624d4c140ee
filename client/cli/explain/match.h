/*
 * Matches a pattern to cleaned text that may be wrapped anywhere, with any prefix on each line.
 *
 *   #  a number, with or without thousands separators
 *   %  digits alone, where a comma follows
 *   $  a size: a number and its unit, which is binary in every spelling
 *   @  a tensor's shape, such as 3,512,512, as a count of elements
 *   &  a tensor's type, as the size of one element
 *
 * Spaces are ignored, since wrapping a line may remove one.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    MAX_VALUES = 4,
    MATCH_REACH_BYTES = 8192, /* a match reads no further than this from its start, either way */
};

struct match {
    double values[MAX_VALUES];
    size_t value_count;
    const char *end;
    bool wrapped;
};

/* The text must be readable for MATCH_REACH_BYTES each way, or as far as a NUL. */
bool match_at(const char *pattern, const char *text, struct match *match);
