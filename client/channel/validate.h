/* Checks on a response that protobuf does not make, made once so that its readers need not. */
#pragma once

#include <stdbool.h>

#include "proto/wire.h"

/* Whether it has the parts that are always sent, and sizes and times small enough to add up. */
bool response_is_valid(const ProtobufCMessage *response);
