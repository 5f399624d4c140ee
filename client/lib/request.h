/* What is asked for, from the caller's struct and the environment. */
#pragma once

#include "client/channel/channel.h"
#include "gpulease.h"

/* Checks the caller's request, and copies it. */
bool read_request(const gpulease_request *given, gpulease_request *request,
                  struct failure *failure);

/* The job that buffers are drawn from, or 0. */
bool read_job_id(uint64_t *job_id, struct failure *failure);
