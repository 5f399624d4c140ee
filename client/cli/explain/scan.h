/* Scans a log of any length, in pieces of any size, in constant memory. */
#pragma once

#include "findings.h"

enum {
    SCAN_WINDOW_BYTES = 64 * 1024 /* of cleaned text, scanned at once */
};

struct scanner;

/* NULL if out of memory. Freed with free(). */
struct scanner *scanner_new(void);

void scanner_feed(struct scanner *scanner, const uint8_t *bytes, size_t length);

/* The result lasts as long as the scanner, which must not be fed again. */
const struct findings *scanner_finish(struct scanner *scanner);
