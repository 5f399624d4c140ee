/* Changing the policies, and showing the changes. */
#pragma once

#include <stdbool.h>

#include "proto/wire.h"

/* Has the broker make the change, prints what changed, and returns the exit code. */
int change_quotas(const PB(ChangeQuotasRequest) *request, bool json);
