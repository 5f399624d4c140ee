/* A call's way through its method. */
#pragma once

#include "broker/rpc/call/call.h"

/* Decodes the message into `method`, `request` and `deadline_ms`, or fails the call. */
void call_decode(struct call *call, ProtobufCBinaryData bytes, int64_t now_ms);

/* Authorises the call and runs its `act`, as far as they can go before the commit. */
void call_act(struct broker *broker, struct call *call);

/* Whether its method has only an `answer`, which any turn can give. */
bool call_is_read_only(const struct call *call);

/* True once the call has its outcome. */
bool call_answer(struct broker *broker, struct call *call);
