/* Telling the user that a number has two meanings in the order that they gave their cards. */
#pragma once

#include "client/cli/views/announcements.h"
#include "request.h"

/* Empty if every number has one meaning. */
struct shares_text describe_ambiguity(const PB(Lease) *lease, const struct request *request,
                                      bool lazy);
