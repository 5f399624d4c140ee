/* `run --lazy`: a job that gets its lease when one of its processes first starts CUDA. */
#pragma once

#include <stdbool.h>

/*
 * In a lazy job whose lease this process does not have yet, waits for it. False, with the reason on
 * stderr, if it was refused or Ctrl-C ended the wait: another call asks afresh.
 */
bool lazy_await_lease(void);
