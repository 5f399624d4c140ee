/* What the loop writes for the HTTP server. */
#pragma once

#include "broker/broker.h"
#include "chart.h"
#include "counters.h"

/* What the ledger does not remember. */
struct observations {
    int64_t started_ms;
    struct counters counters;
    struct chart chart;
};

/* The text comes from malloc(), and is NULL if memory ran out. */
typedef char *render_fn(const struct broker *broker, const struct observations *seen);

/* Prometheus's text format. */
render_fn render_metrics;

/* JSON for page/page.js. Its lists are cut short, so that it stays small on any machine. */
render_fn render_page_data;
