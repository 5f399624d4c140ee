/* An input as a row of messages, and a mutator that writes them from broker.proto's descriptors. */
#pragma once

#include "fuzz.h"
#include "proto/wire.h"

struct slot {
    uint8_t method; /* see slot_method() */
    uint8_t choice; /* the target's to interpret */
    uint16_t length;
    uint8_t body[1020];
} __attribute__((packed));

/* NULL if the body is to be sent as it is, with no envelope. */
const ProtobufCMethodDescriptor *slot_method(const struct slot *slot);

ProtobufCBinaryData slot_body(const struct slot *slot);

/* For LLVMFuzzerCustomMutator(). Random bytes alone would seldom get past the decoder. */
size_t mutate_slots(uint8_t *data, size_t size, size_t most, bool replies);
