/* The hook of cuInit, which chooses the cards that CUDA shows, and PyTorch's count of them. */
#pragma once

#include <stdbool.h>

/*
 * Until CUDA has started in it, PyTorch counts cards by itself, from NVML and from Python's copy of
 * the variable, which no setenv reaches. True if that count would not be CUDA's.
 */
bool pytorch_would_miscount(void);
