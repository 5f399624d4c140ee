/*
 * PyTorch's out-of-memory error lists every process on the card. The daemon is among them, with
 * what it holds in escrow, and reads like a neighbour that took the job's memory.
 */
#pragma once

#include <stdio.h>
#include <sys/socket.h>

#include "channel.h"

/* The pid is left out if the channel is not connected, or the daemon is in another namespace. */
static inline struct problem describe_broker_process(const struct channel *channel)
{
    struct ucred peer = {0};
    char pid[32] = "";
    if (getsockopt(channel->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
        peer.pid > 0)
        snprintf(pid, sizeof(pid), " (process %d)", (int)peer.pid);

    struct problem words;
    problem_set(&words,
                "gpubrokerd%s, which the error may list on the card, is no neighbour: it is the "
                "broker, holding memory that is leased and not yet in use",
                pid);
    return words;
}
