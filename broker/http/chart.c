#include "chart.h"

void chart_advance(struct chart *chart, const struct ledger *ledger)
{
    if (!chart->taken)
        chart->first_ms = ledger->now_ms;
    int64_t due = (ledger->now_ms - chart->first_ms) / CHART_STEP_MS + 1;
    if (chart->taken >= due)
        return;

    int64_t bytes[MAX_GPUS][PART_COUNT];
    measure_cards(ledger, bytes);
    struct chart_point reading = {.waiting = count_waiting(ledger)};
    for (int i = 0; i < ledger->card_count; i++)
        for (int part = 0; part < PART_FREE; part++)
            reading.bytes[part] += bytes[i][part];

    chart->taken = max(chart->taken, due - CHART_READINGS);
    while (chart->taken < due)
        chart->ring[chart->taken++ % CHART_READINGS] = reading;
}

static struct chart_point merge(const struct chart *chart, int64_t from, int64_t until)
{
    struct chart_point point = {0};
    for (int64_t i = from; i < until; i++) {
        const struct chart_point *reading = &chart->ring[i % CHART_READINGS];
        for (int part = 0; part < PART_FREE; part++)
            point.bytes[part] += reading->bytes[part];
        point.waiting = max(point.waiting, reading->waiting);
    }
    for (int part = 0; part < PART_FREE; part++)
        point.bytes[part] /= until - from;
    return point;
}

void chart_view(const struct chart *chart, struct chart_view *view)
{
    int64_t kept = min(chart->taken, CHART_READINGS);
    int64_t stride = max(1, (kept + CHART_POINTS - 1) / CHART_POINTS);

    /* Points begin at multiples of the stride, so that the old ones keep still as new ones come. */
    int64_t from = (chart->taken - kept + stride - 1) / stride * stride;
    view->start_ms = chart->first_ms + from * CHART_STEP_MS;
    view->step_ms = stride * CHART_STEP_MS;
    for (view->count = 0; from < chart->taken; from += stride)
        view->points[view->count++] = merge(chart, from, min(from + stride, chart->taken));
}
