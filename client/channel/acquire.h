/* Asking for a lease and waiting for it, across restarts of the broker. */
#pragma once

#include "channel.h"

struct wait_callbacks {
    /*
     * Called while the request waits: when its position or reason changes, about once a second,
     * after a signal, and when `wake_fd` is readable. `connected` is false while the broker is
     * away. Returning false withdraws the request.
     */
    bool (*progress)(const PB(Lease) *lease, bool connected, void *context);
    void *context;
    int wake_fd; /* or -1; `progress` must empty it or return false */
};

/*
 * Returns the granted lease, to be freed with pb_free(), or NULL. A withdrawn request fails with
 * CODE_CANCELLED. It chooses the request's id. `callbacks` may be NULL.
 */
PB(Lease) *acquire_lease(struct channel *channel, const PB(AcquireRequest) *request,
                         const struct wait_callbacks *callbacks, struct failure *failure);

/*
 * The waiting part of acquire_lease(), for a lease that has been asked for. It takes over `lease`,
 * and waits for a broker that is away until `timeout_ms` from now.
 */
PB(Lease) *await_lease(struct channel *channel, PB(Lease) *lease, int64_t timeout_ms,
                       const struct wait_callbacks *callbacks, struct failure *failure);

/* One Release call. Returns the lease as it then is, to be freed with pb_free(), or NULL. */
PB(Lease) *release_lease(struct channel *channel, uint64_t id, bool force, struct failure *failure);
