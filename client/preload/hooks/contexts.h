/* What the other hooks need to know of contexts. */
#pragma once

#include "client/preload/tracking/blocks.h"

/* Like current_target(), and also counts a primary context that no wrapped call started. */
struct target context_target(void);

/* A block of the target's context, not yet added. It needs the lock. */
struct block make_block(const struct target *target, enum block_kind kind, uint64_t key,
                        int64_t bytes);
