/* The waiting side of a gpulease_canceller. Both functions take NULL. */
#pragma once

#include <stdbool.h>

#include "gpulease.h"

bool is_cancelled(const gpulease_canceller *canceller);

/* A descriptor that is readable once it is cancelled, or -1 if the waiter has to poll the flag. */
int canceller_fd(const gpulease_canceller *canceller);
