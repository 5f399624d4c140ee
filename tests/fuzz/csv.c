/* A list of jobs, read and then replayed. */
#include <sysexits.h>

#include "broker/replay/replay.h"
#include "fuzz.h"
#include "proto/values/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct settings settings = {.patience_ms = HOUR_MS, .max_reservation_ms = DAY_MS};
    const struct replay_options options = {.jobs_path = input_file(data, size),
                                           .cards = "8G,24G",
                                           .undeclared = size & 1,
                                           .json = size & 2};
    struct problem problem = {""};
    capture_output();
    int status = replay_run(&settings, &options, &problem);
    require_plain_output();
    REQUIRE(status == EX_OK || status == EX_USAGE);
    if (status != EX_OK)
        require_plain_problem(&problem);
    return 0;
}
