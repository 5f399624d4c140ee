/* Reduces a log to plain words, without its colours, quotes and escapes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The scanner hashes four bytes at a time, which must never span two lines. */
#define LINE_END "\n\n\n"

enum {
    LINE_END_BYTES = sizeof(LINE_END) - 1,
    MAX_OUTPUT_PER_BYTE = LINE_END_BYTES,
};

/* Starts zeroed. */
struct cleaner {
    enum {
        IN_TEXT,
        IN_ESCAPE,
        IN_CONTROL_SEQUENCE,
        AFTER_BACKSLASH,
        IN_CODE
    } state;
    int base, digits_left;
    unsigned code;
};

/*
 * Appends at `out`, and returns the new end. The result is lower-case ASCII, with single spaces
 * between words and LINE_END after each line that has any. The byte before `out` must be the last
 * of the result so far, or a newline. It may be overwritten.
 */
char *clean_log(struct cleaner *cleaner, const uint8_t *in, size_t length, char *out);
