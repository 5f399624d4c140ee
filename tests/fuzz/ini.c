/* A file, as the daemon's settings and as quotas. */
#include "broker/daemon/config.h"
#include "fuzz.h"
#include "ini_quotas.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = input_file(data, size);
    struct problem problem = {""};
    struct config config;
    if (!config_load(&config, &(struct config_sources){.path = path}, &problem))
        require_plain_problem(&problem);
    try_as_quotas(path);
    return 0;
}
