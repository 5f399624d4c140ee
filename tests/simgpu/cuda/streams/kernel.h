/* Modules and launches. No image is read and no kernel runs, but a launch can take memory. */
#pragma once

#include "tests/simgpu/cuda/context.h"

/* What loading code lazily and growing local memory do on a real card, where no call shows them. */
CUresult kernel_take_hidden_memory(struct context *context);
