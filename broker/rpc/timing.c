#include "timing.h"

#include <stdlib.h>

#include "broker/host/clock.h"
#include "call.h"

#define US INT64_C(1000)
#define MS (1000 * US)

const struct histogram_scale call_time_scale = {
    {50 * US, 100 * US, 250 * US, 500 * US, MS, 2500 * US, 10 * MS, 25 * MS, 100 * MS, 250 * MS,
     1000 * MS, 10000 * MS},
};

struct histogram *call_times_create(void)
{
    return calloc(gpubroker__v1__broker__descriptor.n_methods, sizeof(struct histogram));
}

void call_times_add(struct broker *broker, const struct call *call)
{
    if (!broker->call_times || !call->described)
        return;
    ptrdiff_t number = call->described - gpubroker__v1__broker__descriptor.methods;
    histogram_add(&broker->call_times[number], &call_time_scale, clock_now_ns() - call->arrived_ns);
}
