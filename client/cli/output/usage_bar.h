/* A card's memory as a bar: in use, leased but unused, outside the broker, and free. */
#pragma once

#include <stdbool.h>

#include "proto/wire.h"

enum {
    BAR_PARTS = 4,
    BAR_CELLS = 16,
    MAX_BAR_CELLS = 64,
    BAR_COLUMN = sizeof("GPU  ") - 1, /* where the bar starts in the table of cards */
};

struct bar_text {
    char text[3 * MAX_BAR_CELLS + 64];
};

/* Each part that is not empty gets at least one cell, and if `coloured`, a style of its own. */
struct bar_text usage_bar(const PB(Gpu) *gpu, int cell_count, bool coloured);

struct bar_text usage_bar_legend(bool coloured);

/* A bar for any four amounts, in the order above. */
struct bar_text render_bar(const uint64_t bytes[BAR_PARTS], int cell_count, bool coloured);
const char *bar_symbol(int part);
