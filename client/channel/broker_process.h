/*
 * A line that explains the daemon's process to a user whose job ran out of memory.
 *
 * PyTorch's out-of-memory error lists every process on the card. The daemon is among them, with its
 * escrow, and looks like another job that took the memory.
 */
#pragma once

#include <stdio.h>
#include <sys/socket.h>

#include "channel.h"
#include "proto/values/text.h"

/* The pid is left out if the channel is not connected, or the daemon is in another namespace. */
static inline struct text describe_broker_process(const struct channel *channel)
{
    struct ucred peer = {0};
    char pid[32] = "";
    if (getsockopt(channel->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
        peer.pid > 0)
        snprintf(pid, sizeof(pid), " (process %d)", (int)peer.pid);

    return format_text("gpubrokerd%s, which the error may list on the card, is not another job: it "
                       "is the broker, holding memory that is leased and not yet in use",
                       pid);
}
