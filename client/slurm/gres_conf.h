/* Which card Slurm means by each of its numbers. Its order need not be NVML's. */
#pragma once

#include "client/job/cards.h"

struct numbering {
    struct uuid_text cards[MAX_GPUS]; /* empty where NVML knows no such card */
};

/* `path` is gres.conf, which need not exist. */
bool read_numbering(const char *path, const char *node, const struct cards *cards,
                    struct numbering *numbering, struct problem *problem);
