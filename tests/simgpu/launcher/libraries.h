/* The simulator's libcuda.so.1 and libnvidia-ml.so.1, found from where this program is. */
#pragma once

#include "proto/values/problem.h"

/* Puts their folder first in LD_LIBRARY_PATH, and has the loader use the stand-ins if asked. */
bool libraries_put_first(bool with_runtime, struct problem *problem);

/* Whether a fault on `call` would ever apply. */
bool libraries_check_call(const char *call, struct problem *problem);
