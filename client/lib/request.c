#include "request.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "client/channel/job_env.h"
#include "proto/values/text.h"
#include "proto/values/units.h"
#include "result.h"

enum {
    LEAST_STRUCT_SIZE = offsetof(gpulease_request, bytes) + sizeof(uint64_t),
    MOST_STRUCT_SIZE = 1024,
};

/*
 * Fields that the caller's version lacks keep their defaults. A field that this version lacks is
 * harmless while it is zero, so every field added from now on must default to zero, and the struct
 * must have no padding.
 */
static bool copy_request(const gpulease_request *given, gpulease_request *request,
                         struct failure *failure)
{
    size_t size = given->struct_size;
    if (size < LEAST_STRUCT_SIZE || size > MOST_STRUCT_SIZE || size % sizeof(void *) != 0)
        return INVALID(failure,
                       "the request's struct_size is %zu, which no version has: start from "
                       "GPULEASE_REQUEST_INIT",
                       size);
    for (size_t i = sizeof(*request); i < size; i++)
        if (((const char *)given)[i])
            return INVALID(
                failure,
                "the request sets a field at byte %zu, which libgpulease " GPUBROKER_VERSION
                " does not have: install the version that the program was built with",
                i);

    *request = (gpulease_request)GPULEASE_REQUEST_INIT;
    memcpy(request, given, size < sizeof(*request) ? size : sizeof(*request));
    return true;
}

bool read_request(const gpulease_request *given, gpulease_request *request, struct failure *failure)
{
    if (!copy_request(given, request, failure))
        return false;
    if (request->bytes == 0)
        return INVALID(failure, "the request's bytes is 0: set it to the size that you need");
    if (request->bytes > MAX_BYTES)
        return INVALID(failure,
                       "the request's bytes is %" PRIu64 ", which is over %s: check for a negative "
                       "or overflowing size",
                       request->bytes, format_size(MAX_BYTES).text);
    if (request->wait_ms < GPULEASE_WAIT_FOREVER)
        return INVALID(failure,
                       "the request's wait_ms is %" PRId64
                       ": make it 0 or more, or GPULEASE_WAIT_FOREVER",
                       request->wait_ms);
    if (request->wait_ms > MAX_DURATION_MS)
        request->wait_ms = GPULEASE_WAIT_FOREVER;

    struct problem problem;
    if (request->name && !check_text(request->name, MAX_NAME_BYTES, "the name", &problem))
        return INVALID(failure, "%s", problem.text);
    return true;
}

bool read_job_id(uint64_t *job_id, struct failure *failure)
{
    *job_id = 0;
    const char *text = getenv(LEASE_VARIABLE);
    if (!text || !*text || !getenv(JOB_GPUS_VARIABLE))
        return true;

    int64_t id;
    struct problem problem;
    if (!parse_integer(text, 1, INT64_MAX, &id, &problem))
        return INVALID(failure,
                       LEASE_VARIABLE " is %s, which is not a lease's id: leave it as `gpubroker "
                                      "run` sets it",
                       quoted(text).text);
    *job_id = (uint64_t)id;
    return true;
}
