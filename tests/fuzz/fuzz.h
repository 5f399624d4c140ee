/* libFuzzer's interface, and what the targets have in common. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "proto/values/problem.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
/* libFuzzer looks for this one at run time. */
__attribute__((visibility("default"))) size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                                                      size_t most, unsigned seed);

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define PICK(array) ((array)[(size_t)random() % COUNT(array)])

/* The sanitizer's stack trace names the line. */
#define REQUIRE(condition) ((condition) ? (void)0 : abort())

/* The path of a file in memory with these bytes, until the next call. */
const char *input_file(const uint8_t *data, size_t size);

/* Something was said, in one line that a terminal takes literally. */
void require_plain_problem(const struct problem *problem);

/* The same for all that goes to stdout between these two, in any number of lines. */
void capture_output(void);
void require_plain_output(void);
