/* Text from users: checking it, and escaping it for a terminal or a log. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "problem.h"
#include "proto/contract.h"

/* Returned by value, so that `quoted(name).text` can be an argument to printf. */
struct shown_text {
    char text[4 * MAX_NAME_BYTES + 8];
};

/*
 * One line of valid UTF-8 that a terminal or a log takes literally: control characters, direction
 * overrides and invalid bytes become \xNN, and a backslash is doubled. Any valid name fits whole;
 * longer text ends in "...".
 */
struct shown_text escaped(const char *text);

/* The same in double quotes, with those inside escaped too. */
struct shown_text quoted(const char *text);

bool is_utf8(const char *text);

/* Whether `text` is UTF-8 of at most `max_bytes`. `what` names it in the problem: "the name". */
bool check_text(const char *text, size_t max_bytes, const char *what, struct problem *problem);

struct uuid_text {
    char text[UUID_TEXT_SIZE];
};

/* The driver's 16 bytes as NVML and the protocol spell them. */
struct uuid_text format_uuid(const char bytes[16]);

/* A phrase or a sentence for a person, returned by value like a `struct shown_text`. */
struct text {
    char text[512];
};

struct text format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Adds to the end of `text`, a buffer of `size` bytes, as much as fits. */
void append_text(char *text, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define APPEND_TEXT(array, ...) append_text(array, sizeof(array), __VA_ARGS__)
