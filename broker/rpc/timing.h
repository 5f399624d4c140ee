/* How long the broker takes over each method's calls. */
#pragma once

#include "broker/host/histogram.h"

struct call;
struct broker;

extern const struct histogram_scale call_time_scale;

/* For `broker->call_times`: one for each method, in the service's order. Free it with free(). */
struct histogram *call_times_create(void);

/* Once it is answered. It does nothing while `broker->call_times` is NULL. */
void call_times_add(struct broker *broker, const struct call *call);
