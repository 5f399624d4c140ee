/* A file with the given bytes, which goes when the test program does. */
#pragma once

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/unit.h"

/* The path is good until the next call. */
static inline const char *scratch_file(const void *bytes, size_t length)
{
    static char path[32];
    int fd = memfd_create("scratch", 0);
    assert_true(fd >= 0);
    assert_int_equal(write(fd, bytes, length), length);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return path;
}

/* For a string literal, which may hold NULs. */
#define SCRATCH_FILE(literal) scratch_file(literal, sizeof(literal) - 1)
