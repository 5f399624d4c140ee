/* Every call that is simulated, and the CUDA version that brought it. */
#pragma once

#include <stdbool.h>

/* Whether it came after the version that the `driver` switch gives. */
bool entry_point_is_too_new(const char *symbol);
