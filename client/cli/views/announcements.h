/* A lease's cards, in words. */
#pragma once

#include <stdbool.h>

#include "proto/contract.h"
#include "proto/wire.h"

/* Returned by value, so that `describe_peak(lease).text` can be an argument to printf. */
struct shares_text {
    char text[MAX_LEASE_GPUS * 96];
};

/* "14 GiB on GPU 0, 9 GiB on GPU 2 (may grow to 20 GiB)". */
struct shares_text describe_cards(const PB(Lease) *lease);

/* "lease 7 granted: 14 GiB on GPU 0, for at most 2h". */
struct shares_text describe_announcement(const PB(Lease) *lease);

/* Why an automatic size is what it is; empty for a size that was given. */
struct shares_text describe_sizing(const PB(Lease) *lease);

/* "waiting for 20 GiB, 2nd in the queue: ...". */
struct shares_text describe_wait(const PB(Lease) *lease, bool connected);

/* "5.3 GiB of 14 GiB on GPU 0, 2 GiB of 9 GiB on GPU 2". */
struct shares_text describe_peak(const PB(Lease) *lease);
