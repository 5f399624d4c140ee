/* The core's reasons in words: the numbers, who holds what, and the way out. */
#pragma once

#include "broker/broker.h"

/*
 * For a lease that waits or must stop, a clause: "you hold 32 GiB of your 40 GiB quota". For a
 * request that ended ungranted, the whole message. Otherwise it is empty.
 */
struct text describe_reason(const struct broker *broker, const struct lease *lease);

/* "20 GiB", "4 x 10 GiB", "14 GiB + 9 GiB" or "2 whole GPUs". */
struct text describe_size(const struct lease *lease);

/* "idle for 2h: it has run nothing on the GPU, and 1 request waits for what it holds". */
struct text describe_idle(const struct ledger *ledger, const struct lease *lease);

/* Why it cannot be released without force. */
struct text describe_in_use(const struct lease *lease);

/* Why a job's draw is not granted. */
struct text describe_shortfall(const struct broker *broker, const struct lease *lease,
                               const struct reason *reason);

struct text describe_resize_refusal(const struct broker *broker, const struct lease *lease,
                                    const struct resize_call *call);
struct text describe_open_refusal(const struct broker *broker, const struct lease *lease,
                                  const struct reason *reason);

/* The lease as it is now, with its reason in words. */
void record_lease(const struct broker *broker, const struct lease *lease,
                  struct lease_record *record);
