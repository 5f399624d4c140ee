/* Moving bytes to, from and within device memory, as one card. */
#pragma once

#include "tests/simgpu/cuda/call.h"

enum side {
    SIDE_HOST,
    SIDE_DEVICE,
    SIDE_EITHER, /* told by the address */
};

struct place {
    CUdeviceptr address;
    enum side side;
};

/* A copy, or with `pattern_bytes` a fill. */
struct transfer {
    struct place to;
    struct place from;
    size_t bytes;
    uint32_t pattern;
    size_t pattern_bytes;
};

CUresult transfer_check(const struct transfer *transfer, int card);

/* Checks it too. */
CUresult transfer_run(const struct transfer *transfer, int card);
