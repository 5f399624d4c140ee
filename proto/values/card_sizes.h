/* A machine's cards as people write them: "2x24G" or "4G,32G". */
#pragma once

#include "problem.h"
#include "proto/contract.h"

struct card_sizes {
    int count;
    int64_t bytes[MAX_GPUS];
};

bool parse_card_sizes(const char *text, struct card_sizes *sizes, struct problem *problem);
