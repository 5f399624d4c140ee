/* Telling the user that a number has two meanings in the order that they gave their cards. */
#pragma once

#include "request.h"

struct ambiguity {
    char text[1024]; /* empty if every number has one meaning */
};

struct ambiguity describe_ambiguity(const PB(Lease) *lease, const struct request *request,
                                    bool lazy);
