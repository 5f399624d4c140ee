/* Getting a lease, with the user watching and free to interrupt. */
#pragma once

#include "client/channel/channel.h"
#include "detach.h"

/*
 * Returns the exit code, and with EX_OK the granted lease, which it has announced. If a signal ends
 * the wait, the request is withdrawn and the process dies of that signal. `detached` may be NULL.
 */
int obtain_lease(struct channel *channel, const PB(AcquireRequest) *request,
                 struct detached *detached, PB(Lease) **lease);

/* Gives back a lease that turned out to be of no use. */
void abandon_lease(struct channel *channel, const PB(Lease) *lease);
