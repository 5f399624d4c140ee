/* The daemon's clocks. */
#pragma once

#include <stdint.h>

/* Milliseconds since 1970 as of the first call, and steady from then on: setting the machine's
 * clock expires nothing. */
int64_t clock_now_ms(void);

/* Only for measuring how long something took. */
int64_t clock_now_ns(void);
