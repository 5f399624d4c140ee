#include "usage_bar.h"

#include <string.h>
#include <sys/param.h>

#include "proto/values/text.h"
#include "terminal.h"

static const struct {
    const char *utf8, *ascii, *meaning, *style;
} parts[BAR_PARTS] = {
    {"\u2588", "#", "in use", STYLE_GREEN},
    {"\u2592", "=", "leased but unused", STYLE_CYAN},
    {"\u00d7", "x", "outside the broker", STYLE_MAGENTA},
    {"\u00b7", ".", "free", STYLE_DIM},
};

const char *bar_symbol(int part)
{
    return terminal_has_utf8() ? parts[part].utf8 : parts[part].ascii;
}

/* Each cell in turn goes to the part that is furthest below its exact proportion. */
static void distribute_cells(const uint64_t bytes[BAR_PARTS], int cell_count, int cells[BAR_PARTS])
{
    int64_t total_bytes = 0;
    int cells_left = cell_count;
    for (int part = 0; part < BAR_PARTS; part++) {
        total_bytes += (int64_t)bytes[part];
        cells[part] = bytes[part] > 0;
        cells_left -= cells[part];
    }
    for (; cells_left > 0 && total_bytes > 0; cells_left--) {
        int chosen = 0;
        int64_t max_shortfall = INT64_MIN;
        for (int part = 0; part < BAR_PARTS; part++) {
            int64_t shortfall = (int64_t)bytes[part] * cell_count - cells[part] * total_bytes;
            if (shortfall > max_shortfall) {
                max_shortfall = shortfall;
                chosen = part;
            }
        }
        cells[chosen]++;
    }
}

struct bar_text render_bar(const uint64_t bytes[BAR_PARTS], int cell_count, bool coloured)
{
    int cells[BAR_PARTS];
    distribute_cells(bytes, cell_count, cells);

    struct bar_text bar = {""};
    char *out = bar.text;
    for (int part = 0; part < BAR_PARTS; part++) {
        out = stpcpy(out, coloured ? parts[part].style : "");
        for (int i = 0; i < cells[part]; i++)
            out = stpcpy(out, bar_symbol(part));
        out = stpcpy(out, coloured ? STYLE_PLAIN : "");
    }
    return bar;
}

struct bar_text usage_bar(const PB(Gpu) *gpu, int cell_count, bool coloured)
{
    const uint64_t bytes[BAR_PARTS] = {
        gpu->used_bytes + gpu->context_bytes,
        gpu->leased_bytes - MIN(gpu->used_bytes, gpu->leased_bytes),
        gpu->outside_bytes,
        gpu->available_bytes,
    };
    return render_bar(bytes, cell_count, coloured);
}

struct bar_text usage_bar_legend(bool coloured)
{
    struct bar_text legend = {""};
    for (int part = 0; part < BAR_PARTS; part++)
        APPEND_TEXT(legend.text, "%s%s%s%s %s", part ? "   " : "",
                    coloured ? parts[part].style : "", bar_symbol(part),
                    coloured ? STYLE_PLAIN : "", parts[part].meaning);
    return legend;
}
