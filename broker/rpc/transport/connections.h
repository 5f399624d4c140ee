/*
 * Counting each user's connections to nng's socket. nng tells of a connection only after its
 * handshake, and keeps a silent one for ten seconds, so the count is taken in accept() itself.
 */
#pragma once

#include <stdint.h>

/* Every listener but the one at `path` is left alone. Close the gate after nng's socket. */
void connections_open(const char *path);
void connections_close(void);

/*
 * Cuts those of a user's connections that are too full of unread replies to take more, and were so
 * at the last call too. nng would keep 64 replies for each. Returns how many it cut.
 */
int close_unread_connections(uint32_t uid);
