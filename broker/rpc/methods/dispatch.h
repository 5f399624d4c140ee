/* A call's way through its method. */
#pragma once

#include "broker/rpc/call/call.h"

/* Decodes the message into `method`, `request` and `deadline_ms`, or fails the call. */
void call_decode(struct call *call, ProtobufCBinaryData bytes, int64_t now_ms);

/* Goes as far as it can before the commit. */
void call_act(struct broker *broker, struct call *call);

/* Whether its method has only an `answer`, which any turn can give. */
bool call_is_read_only(const struct call *call);

/* True once the outcome is settled. */
bool call_answer(struct broker *broker, struct call *call);
