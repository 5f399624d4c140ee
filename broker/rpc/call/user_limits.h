/* The most that one user may have of the daemon, whatever their quota. See docs/security.md. */
#pragma once

#include <stdbool.h>

enum {
    MOST_CONNECTIONS_PER_USER = 32768,
    MOST_FETCHES_PER_USER = 1024, /* connections to the descriptor socket */
    MOST_CALLS_PER_USER = 32768,  /* not yet answered, long polls included */
    MOST_CALL_BYTES_PER_USER = 8 << 20,
    MOST_WAITING_PER_USER = 10000,
    MOST_LEASES_PER_USER = 4096,
    MOST_PROCESSES_PER_USER = 32768, /* each counted once for each lease that it is in */
};

struct call;
struct user;

/* If not, the call is failed. */
bool may_ask_for_a_lease(struct call *call, const struct user *user);
bool may_add_a_process(struct call *call, const struct user *user);
