/* Which cards CUDA shows this process, and PyTorch's count of them. */
#pragma once

#include <stdbool.h>

/*
 * Before the driver's first cuInit: waits for a lazy job's lease, and sets CUDA_VISIBLE_DEVICES to
 * the leased cards that the program means by it. False if there is no lease to be had.
 */
bool choose_visible_devices(void);

/*
 * Until CUDA has started in it, PyTorch counts cards by itself, from NVML and from Python's copy of
 * the variable, which no setenv reaches. True if that count would not be CUDA's.
 */
bool pytorch_would_miscount(void);
