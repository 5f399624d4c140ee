/* Arithmetic on the program's sizes. Results stop at MAX_BYTES, which no lease reaches. */
#pragma once

#include <stdint.h>

#include "proto/contract.h"
#include "proto/values/units.h"

/* The unit in which the driver takes memory from the card and returns it. */
#define PAGE_BYTES (2 * MIB)

/* The unit in which a pool, or a device's graph memory, grows. */
#define POOL_STEP_BYTES (32 * MIB)

static inline int64_t clamp_bytes(uint64_t bytes)
{
    return bytes > MAX_BYTES ? MAX_BYTES : (int64_t)bytes;
}

static inline int64_t multiply_bytes(uint64_t a, uint64_t b)
{
    uint64_t bytes;
    return __builtin_mul_overflow(a, b, &bytes) ? MAX_BYTES : clamp_bytes(bytes);
}

static inline int64_t round_up(uint64_t bytes, int64_t unit)
{
    return (clamp_bytes(bytes) + unit - 1) / unit * unit;
}
