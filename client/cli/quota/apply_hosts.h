/* `quota apply --hosts`. The file is sent as text, since names have other ids on each host. */
#pragma once

#include "client/cli/hosts/hosts.h"

/* Returns the exit code, and frees `hosts`. */
int apply_on_hosts(struct hosts *hosts, const char *path, bool dry_run, bool json);
