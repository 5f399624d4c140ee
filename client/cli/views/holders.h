/* Who has the memory: leases and outsiders, as `status` and `why` show them. */
#pragma once

#include "client/cli/output/json.h"
#include "proto/wire.h"

/* Each prints a blank line, the title and a table, or nothing if `count` is 0. */
void print_leases(const char *title, PB(Lease) *const *leases, size_t count, int64_t now_unix_ms);
void print_outsiders(PB(Outsider) *const *outsiders, size_t count);

json_t *outsiders_json(PB(Outsider) *const *outsiders, size_t count);
