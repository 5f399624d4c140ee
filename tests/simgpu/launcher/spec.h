/* What the command line says of the switches and the faults. */
#pragma once

#include "machine.h"
#include "proto/values/card_sizes.h"
#include "proto/values/problem.h"

extern const struct switches default_switches;

/* "context=1G". */
bool parse_switch(const char *text, struct switches *switches, struct problem *problem);

/* "cuMemCreate,fail=memory,nth=3". The call's name is the caller's to check. */
bool parse_fault(const char *text, struct fault_rule *rule, struct problem *problem);

struct xid_event {
    int64_t xid, card;
};

/* "79,card=1". */
bool parse_xid(const char *text, struct xid_event *event, struct problem *problem);
