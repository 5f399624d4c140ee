/* Arithmetic on sizes that come from the program. Results stop at MAX_BYTES, which no lease
 * reaches. */
#pragma once

#include <stdint.h>

#include "proto/contract.h"
#include "proto/values/units.h"

/* What the driver hands out and takes back at a time. */
#define PAGE_BYTES (2 * MIB)

/* What a pool, or the graphs' memory, grows by at a time. */
#define GROWTH_BYTES (32 * MIB)

static inline int64_t bounded(uint64_t bytes)
{
    return bytes > MAX_BYTES ? MAX_BYTES : (int64_t)bytes;
}

static inline int64_t product(uint64_t a, uint64_t b)
{
    uint64_t bytes;
    return __builtin_mul_overflow(a, b, &bytes) ? MAX_BYTES : bounded(bytes);
}

static inline int64_t round_up(uint64_t bytes, int64_t unit)
{
    return (bounded(bytes) + unit - 1) / unit * unit;
}
