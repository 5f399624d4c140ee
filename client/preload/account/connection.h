/* This process's connection to the broker. Use it with the lock held. */
#pragma once

#include "client/channel/channel.h"
#include "proto/values/text.h"

bool connection_init(struct failure *failure);
void connection_close(void);

/* Returns the reply, to be freed with pb_free(), or NULL. */
void *call_broker(const char *method, const void *request, struct failure *failure);

/* For all later calls. */
void set_call_deadline(uint32_t ms);

/* A broker that has hung is not called for a while, unless the back-off is ended. */
bool broker_is_in_backoff(void);
void end_broker_backoff(void);

/* A line that tells the user that the daemon, which errors list on the card, is not another job. */
struct text describe_broker(void);
