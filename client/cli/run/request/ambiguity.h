/* The warning that a number in CUDA_VISIBLE_DEVICES could mean either of two of a job's cards. */
#pragma once

#include "client/cli/views/announcements.h"
#include "request.h"

/* Empty if every number has one meaning. */
struct lease_text describe_ambiguity(const PB(Lease) *lease, const struct request *request,
                                     bool lazy);
