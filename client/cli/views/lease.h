/* A lease or a request, as every command shows it. */
#pragma once

#include "client/cli/output/json.h"
#include "proto/values/units.h"
#include "proto/wire.h"

/* An enum's value as JSON spells it: OUTCOME_TIMED_OUT is "timed_out". Unspecified is "". */
struct enum_word {
    char text[32];
};

struct enum_word handles_word(PB(Handles) handles);
struct enum_word health_word(PB(Health) health);
struct enum_word kind_word(PB(Kind) kind);
struct enum_word state_word(PB(State) state);
struct enum_word outcome_word(PB(Outcome) outcome);

/* Why it waits, must stop, or ended as it did; "" if there is nothing to say. */
const char *lease_reason(const PB(Lease) *lease);
const char *lease_pause_reason(const PB(Lease) *lease);

const PB(Lease) *find_lease(PB(Lease) *const *leases, size_t count, uint64_t id);
bool has_equal_shares(const PB(Lease) *lease);

/* "20 GiB", "4 x 10 GiB", "41 GiB on 4 GPUs" or "2 whole GPUs". */
struct unit_text format_lease_size(const PB(Lease) *lease);

json_t *lease_json(const PB(Lease) *lease);
json_t *leases_json(PB(Lease) *const *leases, size_t count);
