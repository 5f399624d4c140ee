/* Stream-ordered pools. They and their blocks belong to no context. */
#pragma once

#include "tests/simgpu/cuda/call.h"

/* Pools and graphs take memory from a card in multiples of this. */
#define POOL_STEP_BYTES (32 * MIB)

/* The host has waited for the card: its pools give back what is over their release thresholds. */
void pools_synchronize(int card);
