/* Finding what a call names, and failing the call if that cannot be had. */
#pragma once

#include "call.h"

/* The calling process, which is watched from now on. If it cannot be, the call is failed. */
bool watch_caller(struct broker *broker, struct call *call, struct process *process);

/* A user whose groups are known. False while they are being looked up, and true if the call fails.
 */
bool find_user(struct broker *broker, struct call *call, uint32_t uid, const struct user **user);

/* A lease of the ledger's, or else of the history. If there is none, the call is failed. */
bool find_record(struct broker *broker, struct call *call, struct lease_record *record);

/* The lease that the call names. If it is not granted, the call is failed. */
struct lease *find_granted(struct broker *broker, struct call *call);

/* True, with the call failed, if that names a card which the broker could not take on. */
bool fail_if_skipped(const struct broker *broker, struct call *call, const char *name);
