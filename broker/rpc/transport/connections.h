/*
 * Counting each user's connections to nng's socket. nng tells of a connection only after its
 * handshake, and keeps a silent one for ten seconds, so the count is taken in accept() itself.
 */
#pragma once

#include <stdint.h>

/* Only the listener at `path` is counted, from now until the process ends. */
void connections_open(const char *path);

/*
 * Closes the user's connections that are full of unread replies, and were so at the last call too.
 * nng would keep 64 replies for each. Returns how many it closed.
 */
int close_unread_connections(uint32_t uid);
