#pragma once

#include "client/preload/tracking/blocks.h"

/* current_target(), and it counts a primary context that came to life by no wrapped call. */
struct target context_target(void);

/* A block of the target's context, not yet added. It needs the lock. */
struct block context_block(const struct target *target, enum block_kind kind, uint64_t key,
                           int64_t bytes);
