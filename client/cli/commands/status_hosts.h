/* `status --hosts`: one table of every machine's cards. */
#pragma once

#include "client/cli/hosts/hosts.h"

/* Returns the exit code, and frees `hosts`. */
int status_on_hosts(struct hosts *hosts, bool json);
