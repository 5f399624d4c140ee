/* How long things took, counted in buckets. */
#pragma once

#include <stdint.h>

#define US_NS INT64_C(1000)
#define MS_NS (1000 * US_NS)

enum {
    HISTOGRAM_BOUNDS = 12
};

/* Each bucket's largest value, rising. One more bucket takes what is larger than all. */
struct histogram_scale {
    int64_t bounds_ns[HISTOGRAM_BOUNDS];
};

struct histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1];
    double sum_ns;
};

static inline void histogram_add(struct histogram *histogram, const struct histogram_scale *scale,
                                 int64_t time_ns)
{
    int bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && time_ns > scale->bounds_ns[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_ns += (double)time_ns;
}
