#pragma once

#include "broker/broker.h"

/* Takes up where the last daemon left off: its quotas, leases and queue, and the use so far. */
bool recover(struct broker *broker, struct problem *problem);
