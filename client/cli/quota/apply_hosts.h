/* `quota apply --hosts`. The file is sent as text, since a name may have another id on each host.
 */
#pragma once

#include "client/cli/hosts/hosts.h"

/* Returns the exit code, and frees `hosts`. */
int apply_on_hosts(struct hosts *hosts, const char *path, bool dry_run, bool json);
