/* What /proc says. It says nothing of a process that is gone, or hidden by `hidepid`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/process/stat.h"

bool procfs_uid(uint32_t pid, uint32_t *effective_uid);

/* Whether the process belongs to a user other than `uid`. False if /proc does not say. */
bool procfs_is_anothers(uint32_t pid, uint32_t uid);

/* Differs after every reboot. Empty if it cannot be read. */
void procfs_boot_id(char *text, size_t size);
