/* The same core as the daemon's, with a clock that jumps from one event to the next. */
#pragma once

#include "broker/core/model/model.h"
#include "jobs.h"
#include "proto/values/card_sizes.h"

/* Fills in what became of each job. False if memory ran out. */
bool simulate(struct jobs *jobs, const struct card_sizes *cards, const struct settings *settings,
              bool declared);
