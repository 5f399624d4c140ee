/* Moments and the spans between them, as people read them. */
#pragma once

#include "proto/values/units.h"

int64_t now_unix_ms(void);

/* In local time: "2031-03-09 14:05". */
struct unit_text format_moment(int64_t unix_ms);

/* "14:05" if it is today, and otherwise "2031-03-09". */
struct unit_text format_moment_briefly(int64_t unix_ms);

/* In whole seconds or coarser, and never negative, though the clock may have been set back. */
struct unit_text format_span(int64_t from_unix_ms, int64_t to_unix_ms);
