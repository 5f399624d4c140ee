/* The parts of `status` that `top` and --hosts show too. */
#pragma once

#include "client/cli/output/json.h"
#include "proto/wire.h"

void print_gpus(const PB(GetStatusReply) *status, int bar_cells);
void print_queue(const PB(GetStatusReply) *status);

const char *fullness_style(const PB(Gpu) *gpu);
const char *without_maker(const char *model);

json_t *gpu_json(const PB(Gpu) *gpu);
json_t *status_json(const PB(GetStatusReply) *status);
