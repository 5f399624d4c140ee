/* What protobuf cannot say of a response, checked once so that no reader of it has to. */
#pragma once

#include <stdbool.h>

#include "proto/wire.h"

/* It has the parts that are always sent, and its sizes and times are small enough to add up. */
bool response_is_sound(const ProtobufCMessage *response);
