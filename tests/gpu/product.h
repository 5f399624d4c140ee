/* A broker of the check's own, on a private socket, and the product's other programs. */
#pragma once

#include "child.h"
#include "proto/wire.h"

/* Makes and removes the folder for brokers' sockets and state. The first sets errno. */
bool scratch_create(void);
void scratch_remove(void);

/* Gives the next broker a new state, and removes the last one's. */
void scratch_renew(void);

/* Takes settings, as in "handles=fd", and returns once it answers. */
struct child *start_broker_with(const char *const settings[]);
#define start_broker(...) start_broker_with((const char *[]){__VA_ARGS__, NULL})

/* These are fresh answers, and last until the next of them is called. */
const PB(GetStatusReply) *broker_status(void);
const PB(Gpu) *broker_card(void);
const PB(Lease) *granted_lease(int64_t id); /* NULL unless it is granted */

/* Runs `gpubroker`, which must succeed, and returns its last line. */
const char *succeed(struct child *child);
#define gpubroker(...) succeed(start("gpubroker", __VA_ARGS__))

/* Returns the reservation's id. */
int64_t reserve(int64_t bytes);
void release(int64_t id);

/* The size of every job: room for a framework, and within BUDGET_BYTES. */
#define LEASE_BYTES (3 * GIB)

/* Runs a program as a job. */
#define start_job(...)                                                                             \
    start("gpubroker", "run", "--mem", format_size_exact(LEASE_BYTES).text, "--wait", "20s", "--", \
          __VA_ARGS__)

/* A lease-client that runs, where it can, as the unprivileged user 0 or 1. */
struct child *start_client_as(int user);

/* Has a lease-client take a buffer, and returns the lease's id. */
int64_t take_buffer(struct child *client, int64_t bytes);

/* nobody's, and the one below. */
static inline int unprivileged_uid(int user)
{
    return 65534 - user;
}
