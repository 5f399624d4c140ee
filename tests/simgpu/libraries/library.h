/* What the stand-ins for NVIDIA's libraries share. Their calls are declared in no header here. */
#pragma once

#include <stdint.h>

#include "stub.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"
