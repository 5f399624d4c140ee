#include "request.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/channel/job_env.h"
#include "proto/values/text.h"
#include "proto/values/units.h"
#include "result.h"

bool read_request(const gpulease_request *given, gpulease_request *request, struct failure *failure)
{
    /* Every release so far has this size. When a field is added, accept the old size too. */
    if (given->struct_size != sizeof(*request))
        return FAIL_INVALID(
            failure,
            "the request's struct_size is %" PRIu32 ", and libgpulease " GPUBROKER_VERSION
            " takes %zu: start from GPULEASE_REQUEST_INIT, or install the version that "
            "the program was built with",
            given->struct_size, sizeof(*request));
    *request = *given;

    if (request->bytes == 0)
        return FAIL_INVALID(failure, "the request's bytes is 0: set it to the size that you need");
    if (request->bytes > MAX_BYTES)
        return FAIL_INVALID(failure,
                            "the request's bytes is %" PRIu64
                            ", which is over %s: check for a negative "
                            "or overflowing size",
                            request->bytes, format_size(MAX_BYTES).text);
    if (request->wait_ms < GPULEASE_WAIT_FOREVER)
        return FAIL_INVALID(failure,
                            "the request's wait_ms is %" PRId64
                            ": make it 0 or more, or GPULEASE_WAIT_FOREVER",
                            request->wait_ms);
    if (request->wait_ms > MAX_DURATION_MS)
        request->wait_ms = GPULEASE_WAIT_FOREVER;

    struct problem problem;
    if (request->name && !check_text(request->name, MAX_NAME_BYTES, "the name", &problem))
        return FAIL_INVALID(failure, "%s", problem.text);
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
        return FAIL_INVALID(failure,
                            LEASE_VARIABLE
                            " is %s, which is not a lease's id: leave it as `gpubroker "
                            "run` sets it",
                            quoted(text).text);
    *job_id = (uint64_t)id;
    return true;
}
